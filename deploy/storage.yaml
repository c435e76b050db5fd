# What rayjob.yaml and rayservice.yaml mount. Only the head reads the data and writes the state.
# They also need a secret, which is best kept out of files:
#   kubectl create secret generic kiteray \
#     --from-literal=token="$(openssl rand -hex 32)" --from-literal=auth_token="$(openssl rand -hex 32)"
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kiteray-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kiteray-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 100Gi
