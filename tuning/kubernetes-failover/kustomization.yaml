# A primary and two replicas, each with a sentinel beside it. Set the image below, and then:
#   kubectl create secret generic slotwise-ha --from-literal=password="$(openssl rand -hex 24)"
#   kubectl apply -k tuning/kubernetes-failover
# Clients ask slotwise-ha:26379 for the primary of "main". Servers and sentinels share the password.

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [statefulset.yaml]
images:
  - { name: slotwise, newName: slotwise, newTag: 0.1.0 }
configMapGenerator:
  - name: slotwise-ha
    files: [member]
