# A patch: what the migration and the roles have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # Else a Service named dueline-metrics, say, would set DUELINE_METRICS_PORT to a URL.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dueline
          image: dueline
          envFrom:
            - configMapRef: {name: dueline}
          env:
            - name: DUELINE_AMQP_URL
              valueFrom:
                secretKeyRef: {name: dueline, key: amqp-url}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
