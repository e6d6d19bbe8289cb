apiVersion: apps/v1
kind: Deployment
metadata:
  name: dueline-recorder
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: recorder}
  template:
    metadata:
      labels: {app.kubernetes.io/component: recorder}
    spec:
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: recorder}
      containers:
        - name: dueline
          args: [recorder]
          env:
            - name: DUELINE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: dueline, key: database-url}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dueline-recorder
spec:
  maxUnavailable: 1
  # While a server is down no pod is ready, and that must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: recorder}
