# Every role of one Dueline cluster. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [migrate.yaml, recorder.yaml, node.yaml, runner.yaml, console.yaml]
labels:
  - pairs: {app.kubernetes.io/name: dueline}
    includeSelectors: true
configMapGenerator:
  - name: dueline
    literals:
      - DUELINE_NAMESPACE=dueline
      - DUELINE_LOG_FORMAT=json
      - DUELINE_METRICS_HOST=0.0.0.0
      - DUELINE_METRICS_PORT=9464
patches:
  - path: every-pod.yaml
    target: {kind: Deployment|Job}
  - path: every-role.yaml
    target: {kind: Deployment}
