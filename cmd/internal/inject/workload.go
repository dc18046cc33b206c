package inject

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/outseal/outseal/cmd/internal/netinit"
)

// Names of the injected containers and volumes.
const (
	sidecarName   = "outseal"
	netinitName   = "outseal-netinit"
	dataVolume    = "outseal-data"
	secretsVolume = "outseal-secrets"
	configVolume  = "outseal-config"
	caVolume      = "outseal-ca"
)

const (
	defaultGraceSeconds = 30
	// sidecarGraceSeconds covers the default shutdown_grace, in-flight deliveries and anchoring. The sidecar is signaled
	// only after the agent has exited.
	sidecarGraceSeconds = 35
)

const dataLossHint = "hint: give --ephemeral if that loss is acceptable"

// workload is a Kubernetes object that creates pods.
type workload struct {
	*injection
	Settings
	kind, name string
	// pod has the pod's metadata and spec.
	object, pod yamlNode
	// isInjected is true if the pod has the sidecar; previousSettings then holds its settings.
	isInjected       bool
	previousSettings Settings
}

func (w *workload) addNotef(format string, args ...any) {
	w.notes = append(w.notes, w.name+": "+fmt.Sprintf(format, args...))
}

func (w *workload) injectSidecar() error {
	spec := w.pod.getChild("spec")
	if len(spec.getChild("containers").items()) == 0 {
		return errors.New("the pod has no containers")
	}
	containers := append(spec.getChild("initContainers").items(), spec.getChild("containers").items()...)
	if slices.ContainsFunc(containers, func(c yamlNode) bool { return c.name() == "" }) {
		return errors.New("each container needs a name")
	}
	if settingsJSON := w.pod.getChild("metadata", "annotations", settingsAnnotation).text(); settingsJSON != "" {
		w.isInjected = true
		if err := json.Unmarshal([]byte(settingsJSON), &w.previousSettings); err != nil {
			return fmt.Errorf("the annotation %s: %w", settingsAnnotation, err)
		}
	}
	w.Settings = w.overrides.withDefaults(w.previousSettings)
	var pod podSpec
	if err := spec.Decode(&pod); err != nil {
		return err
	}
	if err := w.checkIsolation(pod); err != nil {
		return err
	}
	if err := checkPortConflicts(pod); err != nil {
		return err
	}
	if err := w.addStorage(spec); err != nil {
		return err
	}
	for _, container := range containers {
		if name := container.name(); name != sidecarName && name != netinitName {
			w.configureAgentContainer(container)
		}
	}
	w.addSidecar(spec)
	if !w.isInjected {
		spec.setChild("terminationGracePeriodSeconds", buildNode("%d", *cmp.Or(pod.GracePeriodSeconds, new(defaultGraceSeconds))+sidecarGraceSeconds))
		w.addNotef("the sidecar reads OUTSEAL_UPSTREAM and its other variables from the Secret %q, which must exist", w.secretName())
	}
	settingsJSON, err := json.Marshal(w.Settings)
	annotation := buildNode("''")
	annotation.Value = string(settingsJSON)
	w.pod.ensureMapping("metadata").ensureMapping("annotations").setChild(settingsAnnotation, annotation)
	return err
}

func (w *workload) addStorage(spec yamlNode) error {
	switch {
	case w.Claim != "":
		if err := w.ensureSingleWriter(); err != nil {
			return err
		}
		spec.ensureSequence("volumes").upsertByName(buildNode("name: %s\npersistentVolumeClaim:\n  claimName: %q", dataVolume, w.Claim))
	case w.Ephemeral:
		spec.ensureSequence("volumes").upsertByName(buildNode("name: %s\nemptyDir: {}", dataVolume))
	case w.kind == "StatefulSet":
		for _, policyKey := range []string{"whenDeleted", "whenScaled"} {
			if w.object.getChild("spec", "persistentVolumeClaimRetentionPolicy", policyKey).text() == "Delete" {
				return fmt.Errorf("with persistentVolumeClaimRetentionPolicy.%s: Delete, the ledger and all held or queued mail would be deleted with the pod\n"+
					"hint: set it to Retain, or give --claim NAME for a single pod\n"+dataLossHint, policyKey)
			}
		}
		w.addClaimTemplate()
	default:
		return errors.New("the workload has no persistent volume for Outseal, so a rollout would lose the ledger and all held or queued mail\n" +
			"hint: give --claim NAME for a single pod, make it a StatefulSet, or use the gateway chart\n" + dataLossHint)
	}
	// A new volume belongs to root. fsGroup grants the agent no access, since it does not mount the volume.
	if spec.getChild("securityContext", "fsGroup").Node == nil {
		security := spec.ensureMapping("securityContext")
		security.setChild("fsGroup", buildNode("%d", netinit.UID))
		security.setChild("fsGroupChangePolicy", buildNode("OnRootMismatch"))
	}
	return nil
}

func (w *workload) addClaimTemplate() {
	templates := w.object.getChild("spec").ensureSequence("volumeClaimTemplates")
	for _, template := range templates.items() {
		if template.getChild("metadata").name() == dataVolume {
			return
		}
	}
	templates.appendItem(buildNode(`
metadata:
  name: %s
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi`, dataVolume))
	w.addNotef("a claim template was added; if the StatefulSet already exists, first delete it with --cascade=orphan")
}

// ensureSingleWriter ensures that only one pod at a time uses the claim. A ledger has one writer.
func (w *workload) ensureSingleWriter() error {
	claim := [2]string{w.object.getChild("metadata", "namespace").text(), w.Claim}
	if other, inUse := w.claimOwners[claim]; inUse {
		return fmt.Errorf("%s keeps its ledger on the claim %s already\nhint: inject each workload by itself, with a claim of its own", other, w.Claim)
	}
	w.claimOwners[claim] = w.name
	spec := w.object.getChild("spec")
	hasMultiplePods := w.kind == "DaemonSet"
	for _, count := range []yamlNode{spec.getChild("replicas"), spec.getChild("parallelism"), spec.getChild("jobTemplate", "spec", "parallelism")} {
		n, _ := strconv.Atoi(count.text())
		hasMultiplePods = hasMultiplePods || n > 1
	}
	switch {
	case hasMultiplePods:
		return errors.New("multiple pods cannot share one claim, since a ledger has one writer\nhint: make it a StatefulSet, or use the gateway chart")
	case w.kind == "Deployment" && spec.getChild("strategy", "type").text() != "Recreate":
		spec.setChild("strategy", buildNode("type: Recreate"))
		w.addNotef("its strategy is now Recreate, since a rolling update would wait for ever for the old pod's ledger")
	case w.kind == "CronJob" && cmp.Or(spec.getChild("concurrencyPolicy").text(), "Allow") == "Allow":
		spec.setChild("concurrencyPolicy", buildNode("Forbid"))
		w.addNotef("its concurrencyPolicy is now Forbid, since a ledger has one writer")
	}
	return nil
}
