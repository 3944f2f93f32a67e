# `kubectl apply -k deploy/kubernetes`, once the secrets exist. docs/deployment.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: squadsense
resources:
  - settings.yaml
  - gateway.yaml
  - styles.yaml
  - formations.yaml
  # - archive.yaml # needs SQUADSENSE_ARCHIVE in settings.yaml
  - scaling.yaml # needs KEDA; without it, each worker has one replica
  # - podmonitor.yaml # needs the Prometheus Operator
images:
  - name: squadsense
    newName: squadsense # where you pushed it
    newTag: 0.2.0
