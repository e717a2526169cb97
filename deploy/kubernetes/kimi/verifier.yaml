apiVersion: apps/v1
kind: Deployment
metadata:
  name: verifier
spec:
  # A new pod needs the GPUs of an old one.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: verifier
          env:
            - {name: TREESPEC_RANKS, value: "7"}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: treespec, key: hf-token, optional: true}
          resources:
            requests: {cpu: "14", memory: 64Gi}
            limits: {nvidia.com/gpu: "7"}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: secrets, mountPath: /run/secrets/treespec, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models}
        - name: secrets
          secret: {secretName: treespec}
        # NCCL passes data between ranks through it, and the default is 64 MB.
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
