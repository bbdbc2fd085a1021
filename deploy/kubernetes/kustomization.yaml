# Needs the Secret `howdeep` with the keys `api-key` and `postgres-password`: docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: howdeep
resources:
  - extractor.yaml
  - analysis.yaml
  - redis.yaml
  - postgres.yaml
images:
  - name: howdeep # Add `newName` with the registry to which you pushed it.
    newTag: 0.2.0
