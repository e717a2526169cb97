# Clients call this one. Alone, a Service balances connections, and a gRPC client makes only one.
apiVersion: v1
kind: Service
metadata:
  name: treespec
spec:
  selector: {app: proxy}
  ports:
    - {name: grpc, port: 50051}
    - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: proxy}
  template:
    metadata:
      labels: {app: proxy}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set TREESPEC_* variables for the Service of that name.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 50
      containers:
        - name: proxy
          image: treespec-proxy
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: DRAFTERS, value: drafter.$(NAMESPACE).svc.cluster.local}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          # The proxy passes this on, so it is ready while some drafter is.
          readinessProbe:
            grpc: {port: 50051}
            timeoutSeconds: 30
          livenessProbe:
            tcpSocket: {port: http}
          lifecycle:
            # Nodes take a moment to stop sending it connections.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
