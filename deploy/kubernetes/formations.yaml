apiVersion: apps/v1
kind: Deployment
metadata:
  name: squadsense-formations
spec:
  # No replicas here: each apply would undo KEDA's count.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: squadsense-formations}
  template:
    metadata:
      labels: {app.kubernetes.io/name: squadsense-formations, app.kubernetes.io/part-of: squadsense}
    spec:
      enableServiceLinks: false # a Service named squadsense would overwrite SQUADSENSE_PORT
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: formations
          image: squadsense
          args: [worker, formations]
          envFrom:
            - configMapRef: {name: squadsense}
            - secretRef: {name: squadsense-connections}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 120 # a GPU, or an image without compiled code, takes time to start
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: # no CPU limit: throttling would show as late labels
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
