# The first keeps every rule, and the second breaks every rule.
apiVersion: v1
kind: Pod
metadata:
  name: careful
  namespace: default
  labels: {app: shop, tier: web}
  annotations: {prometheus.io/scrape: "true"}
spec:
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: migrate
      image: registry.example.com/shop/migrate:4.2
      securityContext: &confined
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
  containers:
    - name: web
      image: registry.example.com/shop/web:4.2
      ports: [{containerPort: 8080}]
      resources: {requests: {cpu: 100m, memory: 128Mi}}
      volumeMounts: [{name: settings, mountPath: /etc/shop}]
      securityContext: *confined
    - name: proxy
      image: registry.example.com/mesh/proxy:1.9
      ports: [{containerPort: 8443}]
      volumeMounts: [{name: scratch, mountPath: /tmp}]
      securityContext: *confined
  volumes:
    - {name: settings, configMap: {name: shop}}
    - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Pod
metadata:
  name: reckless
  namespace: default
  annotations: {container.apparmor.security.beta.kubernetes.io/shell: unconfined}
spec:
  hostPID: true
  securityContext:
    sysctls: [{name: kernel.msgmax, value: "65536"}]
  containers:
    - name: shell
      image: registry.example.com/tools/shell:1
      ports: [{containerPort: 22, hostPort: 2222}]
      securityContext:
        privileged: true
        runAsUser: 0
        procMount: Unmasked
        capabilities: {add: [SYS_ADMIN]}
        seLinuxOptions: {type: spc_t, user: system_u}
        windowsOptions: {hostProcess: true}
  volumes:
    - {name: root, hostPath: {path: /}}
