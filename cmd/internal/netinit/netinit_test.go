package netinit

import (
	"fmt"
	"net"
	"testing"
	"testing/fstest"
)

func TestDestinationParsesAndNormalizesText(t *testing.T) {
	for text, expected := range map[string]string{
		"\t10.0.0.5:5432\r": "10.0.0.5/32:5432", "10.0.0.9/24:6379": "10.0.0.0/24:6379", "[FD00::5]:1": "[fd00::5/128]:1",
		"[::ffff:10.0.0.5]:80": "10.0.0.5/32:80", "[fd00::/64]:443": "[fd00::/64]:443",
		"db.example:5432": "", "10.0.0.5": "", "10.0.0.5:0": "", "10.0.0.5:65536": "", ":80": "", "10.0.0.0/33:80": "",
	} {
		var d Destination
		if err := d.UnmarshalText([]byte(text)); (err != nil) != (expected == "") || err == nil && d.String() != expected {
			t.Errorf("%q gave %v, %v; expected %q", text, d, err, expected)
		}
	}
}

func TestParseResolversReadsNameserverLines(t *testing.T) {
	actual := ParseResolvers("search svc.test\r\nnameserver 10.96.0.10\r\n# nameserver 192.0.2.1\n nameserver\tfe80::1%eth0\nnameserver\n")
	if expected := "[10.96.0.10/32 fe80::1/128]"; fmt.Sprint(actual) != expected {
		t.Errorf("got %v, expected %s", actual, expected)
	}
}

func TestDetectHostNamespaceDistinguishesPodFromHost(t *testing.T) {
	pod := []net.Interface{{Name: "lo"}, {Name: "eth0"}, {Name: "tunl0"}}
	if reason := DetectHostNamespace(fstest.MapFS{}, pod); reason != "" {
		t.Errorf("a pod was detected as a host: %s", reason)
	}
	if DetectHostNamespace(fstest.MapFS{"sys/net/core/netdev_max_backlog": {}}, pod) == "" {
		t.Error("the initial namespace was not detected as a host")
	}
	if DetectHostNamespace(fstest.MapFS{}, append(pod, net.Interface{Name: "veth12ab"})) == "" {
		t.Error("a node inside a container was not detected as a host")
	}
}
