package testenv

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// InjectManifest runs `outseal inject` on manifest.
func InjectManifest(t testing.TB, manifest string, flags ...string) CommandResult {
	return RunOutseal(t, append([]string{"inject", WriteTempFile(t, "manifest.yaml", manifest)}, flags...)...)
}

// KubeObject is the subset of Kubernetes fields that tests read.
type KubeObject struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Items    []KubeObject
	Spec     KubeSpec
}

// KubeSpec is the spec of a workload or a pod.
type KubeSpec struct {
	Template       *KubeObject
	JobTemplate    *KubeObject     `yaml:"jobTemplate"`
	InitContainers []KubeContainer `yaml:"initContainers"`
	Containers     []KubeContainer
	Volumes        []struct {
		Name      string
		ConfigMap struct{ Name string } `yaml:"configMap"`
		Secret    *struct {
			Mode fs.FileMode `yaml:"defaultMode"`
		}
	}
}

// KubeContainer is a container of a pod.
type KubeContainer struct {
	Name    string
	Args    []string
	Env     []struct{ Name, Value string }
	EnvFrom []struct{} `yaml:"envFrom"`
	Mounts  []struct {
		Name     string
		Path     string `yaml:"mountPath"`
		ReadOnly bool   `yaml:"readOnly"`
	} `yaml:"volumeMounts"`
	Security struct {
		RunAsUser    *int `yaml:"runAsUser"`
		Capabilities struct{ Add, Drop []string }
	} `yaml:"securityContext"`
}

// ParseKubeObjects returns every object in manifest, including the items of lists.
func ParseKubeObjects(t testing.TB, manifest string) (objects []KubeObject) {
	t.Helper()
	for decoder := yaml.NewDecoder(strings.NewReader(manifest)); ; {
		var object KubeObject
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		RequireNoError(t, err)
		objects = append(append(objects, object), object.Items...)
	}
}

// ParsePodSpecs returns the pod spec of every workload in manifest.
func ParsePodSpecs(t testing.TB, manifest string) (pods []KubeSpec) {
	t.Helper()
	for _, object := range ParseKubeObjects(t, manifest) {
		spec := object.Spec
		if spec.JobTemplate != nil {
			spec = spec.JobTemplate.Spec
		}
		if spec.Template != nil {
			spec = spec.Template.Spec
		}
		if len(spec.Containers) > 0 {
			pods = append(pods, spec)
		}
	}
	return pods
}
