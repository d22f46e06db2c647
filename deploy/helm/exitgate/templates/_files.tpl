{{/* A ConfigMap's key cannot hold a "/", so teams/a.yaml is kept as teams__a.yaml and mounted at its path. */}}
{{- define "exitgate.fileKey" -}}
{{- replace "/" "__" . -}}
{{- end }}

{{/* Takes files by their paths, and gives a ConfigMap's data. */}}
{{- define "exitgate.fileData" -}}
{{- $data := dict }}
{{- range $path, $text := . }}
{{- $key := include "exitgate.fileKey" $path }}
{{- if or (ne $path (clean $path)) (not (regexMatch "^[\\w.-]+(/[\\w.-]+)*$" $path)) (hasPrefix ".." $path) }}
{{- fail (printf "the file name %q must be a relative path of letters, digits, '.', '_' and '-', with no '..'" $path) }}
{{- end }}
{{- range keys $ }}
{{- if and (ne . $path) (or (hasPrefix (printf "%s/" $path) .) (eq $key (include "exitgate.fileKey" .))) }}
{{- fail (printf "the files %q and %q cannot both be in one ConfigMap: rename one" $path .) }}
{{- end }}
{{- end }}
{{- $_ := set $data $key $text }}
{{- end }}
{{- toYaml $data }}
{{- end }}

{{/* Takes a ConfigMap's name and the paths of its files, and gives a volume's source. */}}
{{- define "exitgate.fileSource" -}}
{{- $source := dict "name" .name }}
{{- if contains "/" (join "" .paths) }}
{{- $items := list }}
{{- range .paths | uniq | sortAlpha }}
{{- $items = append $items (dict "key" (include "exitgate.fileKey" .) "path" .) }}
{{- end }}
{{- /* Optional, or removing one file would stop running pods from getting changes to the others. */}}
{{- $_ := merge $source (dict "items" $items "optional" true) }}
{{- end }}
{{- toJson $source }}
{{- end }}

{{- define "exitgate.policySource" -}}
{{- $paths := append (keys (.Values.policyFiles | default dict)) "policy.yaml" }}
{{- $ours := dict "name" (printf "%s-policy" (include "exitgate.name" .)) "paths" $paths }}
{{- include "exitgate.fileSource" (empty .Values.policyConfigMap | ternary $ours (dict "name" .Values.policyConfigMap "paths" list)) }}
{{- end }}

{{- define "exitgate.ceilingSource" -}}
{{- $paths := append (keys (.Values.ceilingFiles | default dict)) "ceiling.yaml" }}
{{- $ours := dict "name" (printf "%s-ceiling" (include "exitgate.name" .)) "paths" $paths }}
{{- include "exitgate.fileSource" (empty .Values.ceilingConfigMap | ternary $ours (dict "name" .Values.ceilingConfigMap "paths" list)) }}
{{- end }}
