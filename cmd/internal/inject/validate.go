package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/outseal/outseal/cmd/internal/netinit"
	"github.com/outseal/outseal/proxy/redirect"
)

// podSpec is the part of a pod spec that determines whether the agent can bypass Outseal.
type podSpec struct {
	GracePeriodSeconds    *int            `yaml:"terminationGracePeriodSeconds"`
	HostNetwork           bool            `yaml:"hostNetwork"`
	HostPID               bool            `yaml:"hostPID"`
	ShareProcessNamespace bool            `yaml:"shareProcessNamespace"`
	Security              securityContext `yaml:"securityContext"`
	InitContainers        []container     `yaml:"initContainers"`
	Containers            []container
	Volumes               []volume
}

type securityContext struct {
	RunAsUser    *int64 `yaml:"runAsUser"`
	Privileged   bool
	Capabilities struct{ Add, Drop []string }
}

type nameReference struct{ Name string }

type container struct {
	Name     string
	Security securityContext `yaml:"securityContext"`
	Mounts   []nameReference `yaml:"volumeMounts"`
	Ports    []struct {
		Number   int `yaml:"containerPort"`
		Protocol string
	}
	Env []struct {
		From struct {
			Secret nameReference `yaml:"secretKeyRef"`
		} `yaml:"valueFrom"`
	}
	EnvFrom []struct {
		Secret nameReference `yaml:"secretRef"`
	} `yaml:"envFrom"`
}

type volume struct {
	Name     string
	HostPath *struct{} `yaml:"hostPath"`
	Claim    struct {
		Name string `yaml:"claimName"`
	} `yaml:"persistentVolumeClaim"`
	Secret struct {
		Name string `yaml:"secretName"`
	}
	Projected struct {
		Sources []struct{ Secret nameReference }
	}
}

// bypassCapabilities let a process change or avoid the packet rules, switch to Outseal's user, or read its files.
var bypassCapabilities = []string{"ALL", "NET_ADMIN", "NET_RAW", "SETUID", "SYS_ADMIN", "SYS_MODULE", "SYS_RAWIO", "BPF", "DAC_READ_SEARCH"}

func normalizeCapability(capability string) string {
	return strings.TrimPrefix(strings.ToUpper(capability), "CAP_")
}

func (w *workload) checkIsolation(pod podSpec) error {
	switch {
	case pod.HostNetwork:
		return errors.New("the pod uses hostNetwork, so the packet rules would apply to the whole node")
	case pod.HostPID || pod.ShareProcessNamespace:
		return errors.New("with hostPID or shareProcessNamespace the agent could access the sidecar's process")
	}
	for i, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		if c.Name == sidecarName || c.Name == netinitName {
			if !w.isInjected || i >= len(pod.InitContainers) {
				return fmt.Errorf("the pod has a container named %s that inject did not add; rename or remove it", c.Name)
			}
		} else if reason := w.findBypassReason(pod, c); reason != "" {
			return fmt.Errorf("container %s could bypass Outseal: it %s", c.Name, reason)
		}
	}
	return nil
}

func (w *workload) findBypassReason(pod podSpec, c container) string {
	if c.Security.Privileged {
		return "is privileged"
	}
	if user := cmp.Or(c.Security.RunAsUser, pod.Security.RunAsUser); user != nil && *user == netinit.UID {
		return fmt.Sprintf("runs as user %d, which is exempt from the packet rules", *user)
	}
	for _, added := range c.Security.Capabilities.Add {
		if slices.Contains(bypassCapabilities, normalizeCapability(added)) {
			return "has the capability " + added
		}
	}
	var secrets []string
	for _, variable := range c.Env {
		secrets = append(secrets, variable.From.Secret.Name)
	}
	for _, source := range c.EnvFrom {
		secrets = append(secrets, source.Secret.Name)
	}
	for _, v := range append(pod.Volumes, volume{Name: dataVolume}, volume{Name: secretsVolume}, volume{Name: configVolume}) {
		switch {
		case !slices.Contains(c.Mounts, nameReference{v.Name}):
			continue
		case v.HostPath != nil:
			return "mounts a hostPath volume as " + v.Name
		case v.Name == dataVolume || v.Name == secretsVolume || v.Name == configVolume || w.Claim != "" && v.Claim.Name == w.Claim:
			return "mounts Outseal's own volume as " + v.Name
		}
		secrets = append(secrets, v.Secret.Name)
		for _, source := range v.Projected.Sources {
			secrets = append(secrets, source.Secret.Name)
		}
	}
	if slices.Contains(secrets, w.secretName()) {
		return "reads Outseal's Secret, " + w.secretName()
	}
	return ""
}

// sidecarPorts are the ports on which the sidecar listens in the pod's shared network namespace.
var sidecarPorts = []int{2525, 3128, 7070, 7071, redirect.Port}

func checkPortConflicts(pod podSpec) error {
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, port := range c.Ports {
			if c.Name != sidecarName && cmp.Or(port.Protocol, "TCP") == "TCP" && slices.Contains(sidecarPorts, port.Number) {
				return fmt.Errorf("container %s listens on port %d, which the sidecar needs; move it to another", c.Name, port.Number)
			}
		}
	}
	return nil
}
