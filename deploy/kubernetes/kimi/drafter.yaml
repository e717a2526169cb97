apiVersion: apps/v1
kind: Deployment
metadata:
  name: drafter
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
        - name: drafter
          env:
            - {name: TREESPEC_VERIFIER_TOKEN_FILE, value: /run/secrets/treespec/token}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: treespec, key: hf-token, optional: true}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: secrets, mountPath: /run/secrets/treespec, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models}
        - name: secrets
          secret: {secretName: treespec}
