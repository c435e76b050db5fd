# The HTTP service, with GPU workers that come and go. It needs KubeRay 1.6 or later. Apply storage.yaml first.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: kiteray
spec:
  upgradeStrategy:
    type: None  # two clusters at once would both work through the one queue
  serveConfigV2: |
    proxy_location: EveryNode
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
          device: cuda
          max_queue: 32
          max_upload_mb: 2000
        deployments:
          - name: kiteray
            ray_actor_options:
              num_cpus: 0
              resources:
                node:__internal_head__: 0.001
          - name: predictions
            ray_actor_options:
              num_cpus: 0
              resources:
                node:__internal_head__: 0.001
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
      secretName: kiteray
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 300
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # model actors belong on the workers
      template:
        spec:
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
          containers:
            - name: ray-head
              image: kiteray:cpu
              env:
                - name: KITERAY_TOKEN
                  valueFrom:
                    secretKeyRef: {name: kiteray, key: token}
              ports:
                - {name: gcs, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: state, mountPath: /state}
                - {name: data, mountPath: /data, readOnly: true}
          volumes:
            - name: state
              persistentVolumeClaim: {claimName: kiteray-state}
            - name: data
              persistentVolumeClaim: {claimName: kiteray-data}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *unprivileged
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: kiteray:cuda
                # No probes are set here: KubeRay's own sends a worker requests only once its Serve proxy answers.
                resources:
                  requests: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
