# Seventeen rules in the style of the Pod Security Standards, each a policy of its own.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: own-namespaces}
spec:
  rules:
    - name: own-namespaces
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: share no namespace with the node
        pattern:
          spec: {=(hostNetwork): false, =(hostPID): false, =(hostIPC): false}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: no-node-paths}
spec:
  rules:
    - name: no-node-paths
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: mount no directory of the node
        pattern:
          spec:
            =(volumes):
              - X(hostPath): "null"
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: no-node-ports}
spec:
  rules:
    - name: no-node-ports
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: open no port on the node
        pattern:
          spec:
            containers: &each
              - =(ports): [{=(hostPort): 0}]
            =(initContainers): *each
            =(ephemeralContainers): *each
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: unprivileged}
spec:
  rules:
    - name: unprivileged
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: run no privileged container
        pattern:
          spec:
            containers: &each
              - =(securityContext): {=(privileged): false}
            =(initContainers): *each
            =(ephemeralContainers): *each
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: no-windows-host}
spec:
  rules:
    - name: no-windows-host
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: run no Windows host process
        pattern:
          spec:
            =(securityContext): {=(windowsOptions): {=(hostProcess): false}}
            containers: &each
              - =(securityContext): {=(windowsOptions): {=(hostProcess): false}}
            =(initContainers): *each
            =(ephemeralContainers): *each
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: masked-proc}
spec:
  rules:
    - name: masked-proc
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: keep /proc masked
        pattern:
          spec:
            containers: &each
              - =(securityContext): {=(procMount): Default}
            =(initContainers): *each
            =(ephemeralContainers): *each
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: selinux-type}
spec:
  rules:
    - name: selinux-type
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: use a container's SELinux type
        pattern:
          spec:
            =(securityContext): {=(seLinuxOptions): {=(type): container_t | container_init_t}}
            containers: &each
              - =(securityContext): {=(seLinuxOptions): {=(type): container_t | container_init_t}}
            =(initContainers): *each
            =(ephemeralContainers): *each
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: selinux-identity}
spec:
  rules:
    - name: selinux-identity
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: set no SELinux user or role
        pattern:
          spec:
            =(securityContext): {=(seLinuxOptions): {X(user): "null", X(role): "null"}}
            containers: &each
              - =(securityContext): {=(seLinuxOptions): {X(user): "null", X(role): "null"}}
            =(initContainers): *each
            =(ephemeralContainers): *each
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: apparmor}
spec:
  rules:
    - name: apparmor
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: keep AppArmor on
        pattern:
          metadata:
            =(annotations):
              =(container.apparmor.security.beta.kubernetes.io/*): runtime/default | localhost/*
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: safe-sysctls}
spec:
  rules:
    - name: safe-sysctls
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: set only sysctls that stay inside the Pod
        pattern:
          spec:
            =(securityContext):
              =(sysctls):
                - name: net.ipv4.ip_local_port_range | net.ipv4.tcp_syncookies
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: no-escalation}
spec:
  rules:
    - name: no-escalation
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: switch privilege escalation off
        pattern:
          spec:
            containers: &each
              - securityContext: {allowPrivilegeEscalation: false}
            =(initContainers): *each
            =(ephemeralContainers): *each
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: no-root-id}
spec:
  rules:
    - name: no-root-id
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: choose a user other than 0
        pattern:
          spec:
            =(securityContext): {=(runAsUser): ">0"}
            containers: &each
              - =(securityContext): {=(runAsUser): ">0"}
            =(initContainers): *each
            =(ephemeralContainers): *each
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: non-root}
spec:
  rules:
    - name: non-root
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: set runAsNonRoot on the Pod or on each container
        anyPattern:
          - spec:
              securityContext: {runAsNonRoot: true}
              containers: &inheriting
                - =(securityContext): {=(runAsNonRoot): true}
              =(initContainers): *inheriting
              =(ephemeralContainers): *inheriting
          - spec:
              containers: &own
                - securityContext: {runAsNonRoot: true}
              =(initContainers): *own
              =(ephemeralContainers): *own
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: seccomp}
spec:
  rules:
    - name: seccomp
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: set a seccomp profile on the Pod or on each container
        anyPattern:
          - spec:
              securityContext: {seccompProfile: {type: RuntimeDefault | Localhost}}
              containers: &inheriting
                - =(securityContext): {=(seccompProfile): {type: RuntimeDefault | Localhost}}
              =(initContainers): *inheriting
              =(ephemeralContainers): *inheriting
          - spec:
              containers: &own
                - securityContext: {seccompProfile: {type: RuntimeDefault | Localhost}}
              =(initContainers): *own
              =(ephemeralContainers): *own
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: drop-all}
spec:
  rules:
    - name: drop-all
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: drop all capabilities
        foreach:
          - list: request.object.spec.[initContainers, containers, ephemeralContainers][]
            deny:
              conditions:
                any:
                  - key: ALL
                    operator: AnyNotIn
                    value: "{{ element.securityContext.capabilities.drop || `[]` }}"
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: few-capabilities}
spec:
  rules:
    - name: few-capabilities
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: add no capability but NET_BIND_SERVICE
        deny:
          conditions:
            any:
              - key: "{{ request.object.spec.[initContainers, containers, ephemeralContainers][].securityContext.capabilities.add[] }}"
                operator: AnyNotIn
                value: [NET_BIND_SERVICE]
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: plain-volumes}
spec:
  rules:
    - name: plain-volumes
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: use only volumes that Kubernetes manages
        deny:
          conditions:
            any:
              - key: "{{ request.object.spec.volumes[].keys(@)[] || `[]` }}"
                operator: AnyNotIn
                value: [name, configMap, secret, emptyDir, projected, downwardAPI, persistentVolumeClaim]
