# Do not set `namespace` in an overlay: two Roles belong in other namespaces, and the admission
# policies name this one. For another namespace, use `helm template`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - holdfast.yaml
