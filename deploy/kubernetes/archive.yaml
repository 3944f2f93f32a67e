apiVersion: apps/v1
kind: Deployment
metadata:
  name: squadsense-archive
spec:
  replicas: 1 # one keeps up with two formations workers; there can be one for each partition
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: squadsense-archive}
  template:
    metadata:
      labels: {app.kubernetes.io/name: squadsense-archive, app.kubernetes.io/part-of: squadsense}
    spec:
      enableServiceLinks: false # a Service named squadsense would overwrite SQUADSENSE_PORT
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: archive
          image: squadsense
          args: [worker, archive]
          envFrom:
            - configMapRef: {name: squadsense}
            - secretRef: {name: squadsense-connections}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 10800 # six hours, since a first start on an archive of format 1 reads every file
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: # no CPU limit: throttling would show as late labels
            requests: {cpu: 500m, memory: 1Gi}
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
