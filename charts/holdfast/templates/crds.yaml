# Generated from crates/plan/src/api by `cargo xtask generate`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: nodevolumes.holdfast.storage
spec:
  group: holdfast.storage
  names:
    categories:
    - holdfast
    kind: NodeVolume
    plural: nodevolumes
    singular: nodevolume
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.claim.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.claim.name
      name: Claim
      type: string
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .spec.sizeBytes
      name: Bytes
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.health
      name: Health
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: One copy of a volume or snapshot on one node.
        properties:
          spec:
            description: What should exist on the node. Written by the controller.
            properties:
              block:
                description: The pod gets a raw device.
                type: boolean
              claim:
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    default: ""
                    type: string
                required:
                - name
                - namespace
                type: object
              disk:
                nullable: true
                type: object
              enforceSize:
                description: The agent refuses a directory on a pool that cannot hold it to its size.
                type: boolean
              erase:
                description: The only thing that makes an agent erase data.
                nullable: true
                properties:
                  onlyIfUnused:
                    description: The agent declines if its record says that the volume was ever handed out.
                    type: boolean
                  volume:
                    description: >-
                      Must repeat the NodeVolume's name, so that an order copied to another object
                      does nothing.
                    type: string
                required:
                - onlyIfUnused
                - volume
                type: object
              existing:
                description: >-
                  The volume is known to have been made, so the agent looks for it and never
                  creates it.
                type: boolean
              folder:
                nullable: true
                type: object
              fsType:
                description: An image's filesystem.
                enum:
                - ext4
                - xfs
                - null
                nullable: true
                type: string
              kind:
                enum:
                - directory
                - image
                - disk
                type: string
              node:
                description: The Node's name.
                maxLength: 253
                minLength: 1
                type: string
              persistentVolume:
                description: The PV that the volume was made for.
                nullable: true
                type: string
              pool:
                description: The id stored on the pool, not its name. For a whole disk, the disk's identity.
                maxLength: 4096
                minLength: 1
                type: string
              replaces:
                description: >-
                  The volume whose PV this one is to take over. Until then, neither counts as
                  abandoned.
                nullable: true
                type: string
              root:
                description: The owner and permissions of a new volume's root folder.
                properties:
                  gid:
                    format: int64
                    minimum: 0.0
                    type: integer
                  mode:
                    format: int64
                    maximum: 4095.0
                    minimum: 0.0
                    type: integer
                  uid:
                    format: int64
                    minimum: 0.0
                    type: integer
                required:
                - gid
                - mode
                - uid
                type: object
              sizeBytes:
                format: int64
                minimum: 0.0
                type: integer
              storageClass:
                nullable: true
                type: string
              transfer:
                nullable: true
                type: object
              trash:
                description: The data is kept and counts against its pool, but is not mounted.
                nullable: true
                properties:
                  reason:
                    enum:
                    - Deleted
                    - GivenUp
                    - Unowned
                    - Moved
                    type: string
                  since:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                  until:
                    description: >-
                      When the controller orders the erase. Without it, the data stays until someone
                      purges it.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - reason
                - since
                type: object
            required:
            - kind
            - node
            - pool
            - sizeBytes
            type: object
            x-kubernetes-validations:
            - message: a volume's node, kind and pool cannot change
              rule: >-
                self.node == oldSelf.node && self.kind == oldSelf.kind && self.pool ==
                oldSelf.pool
            - message: an order to erase cannot be withdrawn
              rule: "!has(oldSelf.erase) || oldSelf.erase.onlyIfUnused || has(self.erase)"
          status:
            description: What does exist on the node. Written by its agent.
            nullable: true
            properties:
              enforced:
                default: false
                description: Whether a write past the size fails.
                type: boolean
              growthError:
                description: Why it has not grown to the size in the spec.
                nullable: true
                type: string
              handedOut:
                default: false
                description: It was mounted for a pod, or filled with data, at least once.
                type: boolean
              health:
                default: Healthy
                enum:
                - Healthy
                - OverSize
                - ReadOnly
                - Damaged
                - Offline
                - Replaced
                - Missing
                type: string
              message:
                description: The cause and the remedy, when the phase or the health is not the wanted one.
                nullable: true
                type: string
              observedGeneration:
                default: 0
                description: The generation of the spec that this status answers.
                format: int64
                type: integer
              path:
                description: Where the data lies on the node.
                nullable: true
                type: string
              phase:
                default: Pending
                enum:
                - Pending
                - Refused
                - Ready
                - Trashed
                - Erasing
                - Erased
                type: string
              sizeBytes:
                default: 0
                description: The size that the backing store has now.
                format: int64
                minimum: 0.0
                type: integer
              transfer:
                nullable: true
                type: object
              usedBytes:
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: NodeVolume
        type: object
    selectableFields:
    - jsonPath: .spec.node
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: nodeinventories.holdfast.storage
spec:
  group: holdfast.storage
  names:
    categories:
    - holdfast
    kind: NodeInventory
    plural: nodeinventories
    singular: nodeinventory
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.agent.version
      name: Agent
      type: string
    - jsonPath: .status.agent.registered
      name: Registered
      type: boolean
    - jsonPath: .status.summary
      name: Pools
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: One node's pools and discovered disks.
        properties:
          spec:
            description: The settings that apply to this node. Written by the controller.
            properties:
              discovery:
                nullable: true
                type: object
              hostname:
                default: ""
                description: The Node's `kubernetes.io/hostname` label.
                type: string
              pools:
                default: []
                items:
                  properties:
                    adopted:
                      nullable: true
                      type: object
                    allowEphemeral:
                      default: false
                      description: Accept tmpfs or overlay, which do not outlive the machine or container.
                      type: boolean
                    name:
                      default: default
                      type: string
                    overcommit:
                      default: 1.0
                      description: How many times the room may be promised. Above 1, images are sparse.
                      format: double
                      type: number
                    path:
                      default: /var/lib/holdfast
                      type: string
                    requireMount:
                      default: false
                      description: The path must be a mount point, even the first time.
                      type: boolean
                    reserve:
                      default: 10%
                      description: "Room that is never promised: a percentage of the filesystem, or a quantity."
                      type: string
                  type: object
                type: array
            type: object
          status:
            description: >-
              What the agent found. Figures are rewritten only when they have moved enough to
              matter.
            nullable: true
            properties:
              agent:
                default:
                  kubeletDir: ""
                  registered: false
                  version: ""
                properties:
                  kubeletDir:
                    default: ""
                    type: string
                  registered:
                    default: false
                    description: The kubelet has accepted the driver.
                    type: boolean
                  startedAt:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    nullable: true
                    type: string
                  version:
                    default: ""
                    type: string
                type: object
              discovery:
                nullable: true
                type: object
              observedGeneration:
                default: 0
                format: int64
                type: integer
              pools:
                default: []
                description: >-
                  One entry for each configured path, and one for each earlier pool that
                  NodeVolumes still name.
                items:
                  properties:
                    availableBytes:
                      default: 0
                      format: int64
                      minimum: 0.0
                      type: integer
                    device:
                      default: ""
                      type: string
                    filesystem:
                      default: ""
                      description: Equal for pools that share one filesystem, and so its room.
                      type: string
                    foreignBytes:
                      default: 0
                      description: "Bytes of the filesystem that no promise covers: other programs' files, and volumes' excess over their size."
                      format: int64
                      minimum: 0.0
                      type: integer
                    fsType:
                      default: ""
                      type: string
                    id:
                      default: ""
                      description: The id stored on the pool. Empty if it has never been set up.
                      type: string
                    message:
                      description: The cause and the remedy, unless the pool is Ready.
                      nullable: true
                      type: string
                    mountPoint:
                      default: ""
                      description: >-
                        The mount point that holds the pool. While nothing is mounted there, the pool
                        is Offline.
                      type: string
                    name:
                      default: ""
                      type: string
                    onRootDisk:
                      default: false
                      type: boolean
                    path:
                      default: ""
                      type: string
                    quotas:
                      default: false
                      description: Directories here are held to their size.
                      type: boolean
                    state:
                      default: Offline
                      enum:
                      - Ready
                      - ReadOnly
                      - Offline
                      - Replaced
                      - Refused
                      type: string
                    totalBytes:
                      default: 0
                      format: int64
                      minimum: 0.0
                      type: integer
                  type: object
                type: array
              summary:
                default: ""
                description: The pools' states in a few words.
                type: string
              unowned:
                description: >-
                  Volumes on disk that have no NodeVolume, at most 50 at a time. The controller
                  makes one for each.
                items:
                  properties:
                    id:
                      default: ""
                      type: string
                    spec:
                      default:
                        kind: directory
                        node: ""
                        pool: ""
                        sizeBytes: 0
                      description: As the record on disk has it.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                type: array
            type: object
        required:
        - spec
        title: NodeInventory
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: volumemoves.holdfast.storage
spec:
  group: holdfast.storage
  names:
    kind: VolumeMove
    plural: volumemoves
    singular: volumemove
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for VolumeMoveSpec via `CustomResource`
        properties:
          spec:
            properties:
              claim:
                type: string
            required:
            - claim
            type: object
        required:
        - spec
        title: VolumeMove
        type: object
    served: true
    storage: true
