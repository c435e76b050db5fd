# One ranking on a cluster that lasts as long as it does. Apply storage.yaml first.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: kiteray-rank
spec:
  entrypoint: kiteray rank --address auto --device cuda --target /data --zoo modern
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  activeDeadlineSeconds: 14400
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 300
      env: &ray_token
        - name: RAY_AUTH_TOKEN
          valueFrom:
            secretKeyRef: {name: kiteray, key: ray-token}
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
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: kiteray, key: ray-token}
              ports:
                - {name: gcs, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              readinessProbe: &gcs_answers
                httpGet: {path: /api/gcs_healthz, port: 8265}
                initialDelaySeconds: 30
                timeoutSeconds: 5
                failureThreshold: 12
              livenessProbe: *gcs_answers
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
                env: *ray_token
                resources:
                  requests: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
                readinessProbe: &raylet_answers
                  httpGet: {path: /api/local_raylet_healthz, port: 52365}
                  initialDelaySeconds: 30
                  timeoutSeconds: 5
                  failureThreshold: 12
                livenessProbe: *raylet_answers
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      securityContext: *unprivileged
      containers:
        - name: ray-job-submitter
          image: kiteray:cpu
          env: *ray_token
