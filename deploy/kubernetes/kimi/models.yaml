# The Hugging Face cache, which all pods share, so each file is fetched once.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 700Gi}
