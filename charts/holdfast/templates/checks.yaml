{{- /* What a schema cannot say about the values. This file renders nothing. */}}
{{- $kubelet := printf "%s/" (clean .Values.kubeletDir) }}
{{- $places := list }}
{{- $pools := list }}
{{- range .Values.pools }}
  {{- $pools = append $pools .name }}
  {{- if .devices }}
    {{- if .path }}
      {{- fail (printf "pools: %s has both devices and a path; Holdfast chooses where a device is mounted, so remove one" .name) }}
    {{- end }}
    {{- if and .devices.assumeBlank (not (regexMatch "^[^*?\\[]+$" (.devices.model | default ""))) }}
      {{- fail (printf "pools: assumeBlank of %s needs a model that is written in full" .name) }}
    {{- end }}
    {{- continue }}
  {{- end }}
  {{- $place := printf "%s %s" (clean .path) (toJson (.nodeSelector | default dict)) }}
  {{- if has $place $places }}
    {{- fail (printf "pools: %s is listed twice for the same nodes; give each pool its own path" .path) }}
  {{- end }}
  {{- if hasPrefix (printf "%spods/" $kubelet) (printf "%s/" (clean .path)) }}
    {{- fail (printf "pools: the kubelet erases what it does not know under %spods; choose another path than %s" $kubelet .path) }}
  {{- end }}
  {{- $places = append $places $place }}
{{- end }}
{{- $classes := list }}
{{- $defaults := list }}
{{- range .Values.storageClasses }}
  {{- if has .name $classes }}
    {{- fail (printf "storageClasses: %s is listed twice; give each class its own name" .name) }}
  {{- end }}
  {{- $classes = append $classes .name }}
  {{- if .default }}{{ $defaults = append $defaults .name }}{{ end }}
  {{- $pool := get (.parameters | default dict) "pool" }}
  {{- if and $pool (not (has $pool $pools)) }}
    {{- fail (printf "storageClasses: %s uses the pool %s, which is not in pools; add it there, or use one of %v" .name $pool (uniq $pools)) }}
  {{- end }}
{{- end }}
{{- $backup := .Values.backup | default dict }}
{{- range $list := list "targets" "policies" }}
  {{- $names := list }}
  {{- range get $backup $list | default list }}
    {{- if has .name $names }}
      {{- fail (printf "backup.%s: %s is listed twice; give each its own name" $list .name) }}
    {{- end }}
    {{- $names = append $names .name }}
  {{- end }}
{{- end }}
{{- if and $backup.policies (not $backup.targets) }}
  {{- fail "backup.policies: a policy needs a target; add one to backup.targets" }}
{{- end }}
{{- range $backup.targets }}
  {{- if contains "@" (printf "%s %s" (.endpoint | default "") (.proxy | default "")) }}
    {{- fail (printf "backup.targets: the endpoint or proxy of %s holds a password, which would show in a ConfigMap; put a proxy's URL in the Secret as HTTPS_PROXY" .name) }}
  {{- end }}
{{- end }}
{{- $localPath := dig "adopt" "localPath" dict .Values.AsMap }}
{{- if and $localPath.enabled (dig "create" "enabled" false $localPath) $localPath.create.storageClass }}
  {{- $name := $localPath.create.storageClass }}
  {{- if has $name $classes }}
    {{- fail (printf "adopt.localPath.create: storageClasses has a class %s too; rename one" $name) }}
  {{- end }}
  {{- if $localPath.create.default }}{{ $defaults = append $defaults (printf "%s (of adopt.localPath.create)" $name) }}{{ end }}
{{- end }}
{{- if gt (len $defaults) 1 }}
  {{- fail (printf "storageClasses: %s are all marked default; mark one" (join ", " $defaults)) }}
{{- end }}
