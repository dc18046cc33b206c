//go:build integration && linux

package deploy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

type kubeLabels = map[string]string

type kubeSelector struct {
	Labels kubeLabels `yaml:"matchLabels"`
}

func (s *kubeSelector) matchesLabels(labels kubeLabels) bool {
	for key, value := range cmp.Or(s, new(kubeSelector)).Labels {
		if labels[key] != value {
			return false
		}
	}
	return true
}

// networkEndpoint is a pod, or with no namespace a host outside the cluster.
type networkEndpoint struct {
	namespace string
	labels    kubeLabels
}

type policyPeer struct {
	Namespaces *kubeSelector `yaml:"namespaceSelector"`
	Pods       *kubeSelector `yaml:"podSelector"`
	Block      *struct{}     `yaml:"ipBlock"`
}

type policyPort struct{ Port int }

type policyRule struct {
	From, To []policyPeer
	Ports    []policyPort
}

// allowsTraffic follows the API's reference, in which an empty list allows everything.
func (r policyRule) allowsTraffic(namespace string, other networkEndpoint, port int) bool {
	peers := slices.Concat(r.From, r.To)
	return (len(r.Ports) == 0 || slices.Contains(r.Ports, policyPort{port})) && (len(peers) == 0 || slices.ContainsFunc(peers, func(p policyPeer) bool {
		if p.Block != nil || other.namespace == "" {
			return p.Block != nil && other.namespace == ""
		}
		return (p.Namespaces != nil || other.namespace == namespace) &&
			p.Namespaces.matchesLabels(kubeLabels{"kubernetes.io/metadata.name": other.namespace}) && p.Pods.matchesLabels(other.labels)
	}))
}

// policyObject is a NetworkPolicy, or the labels of a workload's pods.
type policyObject struct {
	Metadata struct{ Namespace string }
	Spec     struct {
		Pods            *kubeSelector `yaml:"podSelector"`
		Types           []string      `yaml:"policyTypes"`
		Ingress, Egress []policyRule
		Template        struct{ Metadata struct{ Labels kubeLabels } }
	}
}

func parsePolicyObjects(t *testing.T, manifest string) (objects []policyObject) {
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var object policyObject
		testenv.RequireNoError(t, yaml.Unmarshal([]byte(document), &object))
		objects = append(objects, object)
	}
	return objects
}

// isTrafficAllowed reports whether policies allow traffic between pod and other in direction.
func isTrafficAllowed(policies []policyObject, direction string, pod, other networkEndpoint, port int) bool {
	isolated := false
	for _, p := range policies {
		if slices.Contains(p.Spec.Types, direction) && p.Metadata.Namespace == pod.namespace && p.Spec.Pods.matchesLabels(pod.labels) {
			rules := map[string][]policyRule{"Ingress": p.Spec.Ingress, "Egress": p.Spec.Egress}[direction]
			isolated = true
			if slices.ContainsFunc(rules, func(r policyRule) bool { return r.allowsTraffic(pod.namespace, other, port) }) {
				return true
			}
		}
	}
	return !isolated
}

// No network plugin runs here, so the test evaluates the policies itself.
func TestChartNetworkPolicyRestrictsAgentEgress(t *testing.T) {
	podOf := func(manifest string) networkEndpoint {
		return networkEndpoint{"default", parsePolicyObjects(t, manifest)[0].Spec.Template.Metadata.Labels}
	}
	template := func(flags ...string) string {
		return requireCommandOutput(t, newHelmCommand("template", slices.Concat(minimalValues, flags)...))
	}
	endpoints := map[string]networkEndpoint{
		"agent":    podOf(testenv.ReadTextFile(t, "../../../../configs/kubernetes/gateway-agent.yaml")),
		"gateway":  podOf(template("--show-only", "templates/statefulset.yaml")),
		"dns":      {"kube-system", kubeLabels{"k8s-app": "kube-dns"}},
		"scraper":  {"monitoring", nil},
		"neighbor": {"default", nil},
		"internet": {},
	}
	check := func(policies []policyObject, expected string) {
		var open []string
		for _, route := range []string{"agent gateway", "agent dns", "agent agent", "agent neighbor", "agent internet", "neighbor gateway", "scraper gateway"} {
			from, to, _ := strings.Cut(route, " ")
			for _, port := range []int{25, 53, 443, 2525, 3128, 7070, 7071} {
				if isTrafficAllowed(policies, "Egress", endpoints[from], endpoints[to], port) && isTrafficAllowed(policies, "Ingress", endpoints[to], endpoints[from], port) {
					open = append(open, fmt.Sprint(route, ":", port))
				}
			}
		}
		if actual := strings.Join(open, ", "); actual != expected {
			t.Errorf("open: %s\nexpected: %s", actual, expected)
		}
	}
	const gatewayPorts = "agent gateway:2525, agent gateway:3128, agent gateway:7070"
	check(parsePolicyObjects(t, template()), gatewayPorts+", agent dns:53, scraper gateway:7070")
	check(parsePolicyObjects(t, template("--set-json", `networkPolicy={"dns":[],"apiFrom":[]}`)), gatewayPorts)
}
