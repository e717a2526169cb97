# Headless, so that the name gives drafters the address of every verifier that is ready.
apiVersion: v1
kind: Service
metadata:
  name: verifier
spec:
  clusterIP: None
  selector: {app: verifier}
  ports:
    - {name: grpc, port: 50052}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: verifier
spec:
  replicas: 2
  progressDeadlineSeconds: 46800
  selector:
    matchLabels: {app: verifier}
  template:
    metadata:
      labels: {app: verifier}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set TREESPEC_* variables for the Service of that name.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 45
      containers:
        - name: verifier
          image: treespec
          command: [treespec-verifier]
          envFrom:
            - configMapRef: {name: options}
          env:
            - {name: TREESPEC_LISTEN, value: "0.0.0.0:50052"}
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: metrics, containerPort: 9090}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          # It has 12 hours to download and load. After that, an answer may still wait for the model's current step.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 8640
          readinessProbe:
            grpc: {port: 50052}
            timeoutSeconds: 30
          livenessProbe:
            grpc: {port: 50052}
            timeoutSeconds: 30
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: verifier
spec:
  podSelector:
    matchLabels: {app: verifier}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: drafter}
      ports: [{port: grpc}]
    - ports: [{port: metrics}]
