# serve deploy deploy/serve.yaml --address http://HEAD:8265
# Start Ray with KITERAY_TOKEN set, and with KITERAY_HOME in S3 or on a volume that every node has.
proxy_location: HeadOnly
http_options:
  host: 0.0.0.0
  port: 8000
logging_config:
  enable_access_log: false
applications:
  - name: kiteray
    route_prefix: /
    import_path: kiteray.service.deployment:build
    args:
      data_root: /data
      max_queue: 32
      max_upload_mb: 2000
    deployments:
      - name: kiteray
        ray_actor_options:
          num_cpus: 0
          # On the head, so that the queue outlives workers that are scaled away.
          resources:
            node:__internal_head__: 0.001
      - name: predictions
        ray_actor_options:
          num_cpus: 0
          resources:
            node:__internal_head__: 0.001
