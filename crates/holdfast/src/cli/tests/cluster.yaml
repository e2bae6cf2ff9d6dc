# A small cluster with one of most troubles, for the snapshots.
CSIDriver:
  - {metadata: {name: holdfast.storage}, spec: {storageCapacity: true}}
CSINode:
  - {metadata: {name: a}, spec: {drivers: [{name: holdfast.storage}]}}
  - {metadata: {name: b}, spec: {drivers: [{name: holdfast.storage}]}}
Node:
  - metadata: {name: a, labels: {kubernetes.io/hostname: a}}
  - metadata: {name: b, labels: {kubernetes.io/hostname: b}}
  - metadata: {name: c, labels: {kubernetes.io/hostname: c}}
  - {metadata: {name: control}, spec: {taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]}}
StorageClass:
  - metadata: {name: holdfast, creationTimestamp: "1970-01-02T00:00:00Z", annotations: &default {storageclass.kubernetes.io/is-default-class: "true"}}
    provisioner: holdfast.storage
    volumeBindingMode: WaitForFirstConsumer
  - {metadata: {name: cloud, annotations: *default}, provisioner: example.com/cloud}
CSIStorageCapacity:
  - {metadata: {name: a}, storageClassName: holdfast, capacity: 12Gi, nodeTopology: {matchLabels: {kubernetes.io/hostname: a}}}
PersistentVolumeClaim:
  - metadata: {namespace: db, name: data}
    spec: {<<: &claim {storageClassName: holdfast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}, volumeName: pvc-1}
    status: {phase: Bound}
  - {metadata: {namespace: db, name: logs}, spec: {<<: *claim, volumeName: pvc-2}, status: {phase: Bound}}
  - {metadata: {namespace: db, name: replica}, spec: {<<: *claim, volumeName: pvc-3}, status: {phase: Bound}}
  - {metadata: {namespace: db, name: backup}, spec: *claim, status: {phase: Pending}}
  - {metadata: {namespace: db, name: huge}, spec: {<<: *claim, resources: {requests: {storage: 1Ti}}}, status: {phase: Pending}}
  - {metadata: {namespace: web, name: cache}, spec: {<<: *claim, storageClassName: cloud}, status: {phase: Pending}}
  - {metadata: {namespace: web, name: files}, spec: {<<: *claim, storageClassName: cloud, volumeName: nfs}, status: {phase: Bound}}
PersistentVolume:
  - metadata: {name: pvc-1}
    spec:
      capacity: &size {storage: 10Gi}
      csi: {driver: holdfast.storage, volumeHandle: v1}
      nodeAffinity: &on-a {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [a]}]}]}}
    status: {phase: Bound}
  - metadata: {name: pvc-2}
    spec: {capacity: *size, csi: {driver: holdfast.storage, volumeHandle: v2}, nodeAffinity: *on-a}
    status: {phase: Bound}
  - metadata: {name: pvc-3}
    spec:
      capacity: *size
      csi: {driver: holdfast.storage, volumeHandle: v3}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [b]}]}]}}
    status: {phase: Bound}
  - {metadata: {name: nfs}, spec: {capacity: *size}, status: {phase: Bound}}
  - metadata: {name: pvc-5, annotations: {holdfast.storage/lost-since: "1970-01-01T00:00:00Z"}}
    spec: {capacity: *size, storageClassName: holdfast, claimRef: {namespace: db, name: old, uid: x}, csi: {driver: holdfast.storage, volumeHandle: v5}}
    status: {phase: Released}
Pod:
  - metadata: {namespace: db, name: importer}
    spec: {volumes: [{persistentVolumeClaim: {claimName: huge}}]}
    status: {phase: Pending}
  - metadata: {namespace: db, name: replica-0}
    spec: {nodeName: b, volumes: [{persistentVolumeClaim: {claimName: replica}}]}
    status: {phase: Running}
  - metadata: {name: agent-a, labels: &agent {app.kubernetes.io/name: holdfast, app.kubernetes.io/component: agent}}
    spec: {nodeName: a}
    status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
  - metadata: {namespace: holdfast, name: agent-b, labels: *agent}
    spec: {nodeName: b}
    status: {phase: Running, containerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}}]}
  - {metadata: {name: agent-c, labels: *agent}, spec: {nodeName: c}, status: {phase: Running}}
NodeVolume:
  - metadata: {name: v1}
    spec: &volume {node: a, kind: image, pool: p1, sizeBytes: 10737418240}
    status: {usedBytes: 3221225472, enforced: true}
  - metadata: {name: v2}
    spec: {<<: *volume, kind: directory, claim: {namespace: db, name: logs}}
    status: {usedBytes: 12884901888, health: OverSize}
  - metadata: {name: v3}
    spec: {<<: *volume, node: b, pool: p2}
    status: {health: Offline, message: "nothing is mounted at /mnt/nvme\e[2J", path: /mnt/nvme/v3, enforced: true}
  - {metadata: {name: v4}, spec: {<<: *volume, trash: {reason: Unowned, since: "1970-01-01T00:00:00Z"}}}
  - {metadata: {name: v5}, spec: {<<: *volume, node: gone}}
NodeInventory:
  - metadata: {name: a}
    spec: {}
    status:
      agent: {version: 9.1.0, features: [tracker]}
      pools:
        - {name: default, path: /var/lib/holdfast, id: p1, state: Ready, onRootDisk: true, device: /dev/sda1, fsType: ext4,
           totalBytes: 107374182400, availableBytes: 12884901888}
  - metadata: {name: b}
    spec: {}
    status:
      agent: {version: 9.0.0}
      pools: [{name: default, path: /mnt/nvme, id: p2, state: Offline, message: nothing is mounted there}]
  - {metadata: {name: c}, spec: {}, status: {agent: {version: 9.1.0, kubeletDir: /var/lib/kubelet}}}
  - {metadata: {name: gone}, spec: {}}
StoredBackup:
  - metadata: {name: 5f2c9a41d07be836}
    spec: {record: {claim: {namespace: db, name: data, uid: ""}, group: g, members: [data], takenAt: "1969-12-31T21:00:00Z"}}
