# Three masters and three nodes. The first master creates the cluster, and the other pods wait for a join token:
#
#   kubectl apply --filename quern.yaml
#   kubectl exec quern-master-0 -- dfs token join --bare |
#       kubectl create secret generic quern-join --from-file token=/dev/stdin
#
# A join token lasts a day, so replace the secret before you add pods or give one a new volume.
apiVersion: v1
kind: Service
metadata: { name: quern }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: quern }
  ports:
    - { name: dfs-master, port: 7400 }
    - { name: gateway, port: 7404 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: quern-master }
spec:
  serviceName: quern
  replicas: 3
  selector: { matchLabels: { app: quern, part: master } }
  template:
    metadata: { labels: { app: quern, part: master } }
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector: { matchLabels: { app: quern, part: master } }
      containers:
        - name: quern
          image: quern
          args:
            - sh
            - -ec
            - |
              # Once there is a join token there is a cluster, and an empty volume must join it.
              if [ "$POD" = quern-master-0 ] && [ -z "$DFS_JOIN_TOKEN" ] && [ ! -e /var/lib/quern/keys ]; then
                  dfs init > /dev/null
              fi
              exec dfs serve
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: DFS_ROLES, value: "dfs-master,mr-master" }
            - { name: DFS_ADVERTISE, value: $(POD).quern }
            - { name: DFS_MASTERS, value: "quern-master-0.quern:7400,quern-master-1.quern:7400,quern-master-2.quern:7400" }
            - { name: DFS_JOIN_TOKEN, valueFrom: { secretKeyRef: { name: quern-join, key: token, optional: true } } }
          readinessProbe: { tcpSocket: { port: 7400 } }
          resources: { requests: { cpu: "1", memory: 2Gi } }
          volumeMounts: [{ name: data, mountPath: /var/lib/quern }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 20Gi } } }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: quern-node }
spec:
  serviceName: quern
  replicas: 3
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: quern, part: node } }
  template:
    metadata: { labels: { app: quern, part: node } }
    spec:
      containers:
        - name: quern
          image: quern
          env:
            - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: DFS_ADVERTISE, value: $(POD).quern }
            # Pods on one machine fail together, so replicas treat a machine as a rack.
            - { name: DFS_RACK, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - { name: DFS_MASTERS, value: "quern-master-0.quern:7400,quern-master-1.quern:7400,quern-master-2.quern:7400" }
            - { name: DFS_JOIN_TOKEN, valueFrom: { secretKeyRef: { name: quern-join, key: token } } }
            - { name: DFS_SLOTS, value: "4" }
            - { name: DFS_MEMORY, value: 6G }
          readinessProbe: { tcpSocket: { port: 7401 } }
          resources: { requests: { cpu: "4", memory: 8Gi }, limits: { memory: 8Gi } }
          volumeMounts: [{ name: data, mountPath: /var/lib/quern }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 500Gi } } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: quern }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: quern } }
