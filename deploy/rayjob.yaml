# One ranking on a cluster that lasts as long as it does. It needs KubeRay 1.6 or later. Apply storage.yaml first.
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
              ports:
                - {name: gcs, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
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
                resources:
                  requests: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      securityContext: *unprivileged
      containers:
        - name: ray-job-submitter
          image: kiteray:cpu
