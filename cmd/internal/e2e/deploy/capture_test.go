//go:build integration && linux

package deploy

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/proxy/certs"
)

func newInjectedPod(t *testing.T) *simulatedPod {
	return newPod(t, testenv.RunOutseal(t, "inject", "../../../../configs/kubernetes/agent.yaml", "--config-map", "outseal", "--allow", externalIP+":5432").RequireSuccess())
}

func (p *simulatedPod) runNetinit() {
	requireCommandOutput(p.t, p.newOutsealCommand(p.spec.InitContainers[0], p.spec.InitContainers[0].Args...))
}

// startProbeServers starts a TCP and a UDP server on address that reply "world".
func (n networkNamespace) startProbeServers(address string) {
	listener := n.listen(address)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprintln(conn, "world")
			conn.Close()
		}
	}()
	packets, err := openSocketInNamespace(n, 0, func() (net.PacketConn, error) { return net.ListenPacket("udp", address) })
	testenv.RequireNoError(n.t, err)
	n.t.Cleanup(func() { packets.Close() })
	go func() {
		for _, from, err := packets.ReadFrom(make([]byte, 64)); err == nil; _, from, err = packets.ReadFrom(make([]byte, 64)) {
			_, _ = packets.WriteTo([]byte("world\n"), from) // The test sees a lost reply.
		}
	}()
}

// listReachableTargets returns the targets, such as "tcp 192.0.2.1:25", whose probe server replies.
func (n networkNamespace) listReachableTargets(targets ...string) (answered []string) {
	for _, target := range targets {
		network, address, _ := strings.Cut(target, " ")
		conn, err := n.dial(network, address)
		if err != nil {
			continue
		}
		testenv.RequireNoError(n.t, conn.SetDeadline(time.Now().Add(10*time.Second)))
		// Send input, so that an intercepting listener replies with an error.
		_, err = io.WriteString(conn, "hello\r\n\r\n")
		if err == nil || network == "tcp" {
			if line, _ := bufio.NewReader(conn).ReadString('\n'); line == "world\n" {
				answered = append(answered, target)
			}
		}
		conn.Close()
	}
	return answered
}

func TestPacketRulesBlockDirectEgress(t *testing.T) {
	p := newInjectedPod(t)
	var targets []string
	for _, host := range []string{externalIP, dnsIP, externalIPv6} {
		for _, port := range []string{"22", "25", "53", "80", "443", "587", "993", "5432"} {
			p.externalNamespace.startProbeServers(host + ":" + port)
			targets = append(targets, "tcp "+host+":"+port, "udp "+host+":"+port)
		}
	}
	check := func(when string, from networkNamespace, targets []string, expected ...string) {
		t.Helper()
		if actual := from.listReachableTargets(targets...); !slices.Equal(actual, expected) {
			t.Errorf("%s, reached %q; expected %q", when, actual, expected)
		}
	}
	// routeLoopback sets route_localnet, as kube-proxy does on a node.
	const routeLoopback = "echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet"
	p.runShell(routeLoopback)
	p.externalNamespace.runShell(routeLoopback + "; ip route add 127.0.0.1 via " + podIP)
	p.startProbeServers("127.0.0.1:8080")
	p.startProbeServers(podIP + ":8080")
	inbound := []string{"tcp " + podIP + ":8080", "udp " + podIP + ":8080", "tcp 127.0.0.1:8080"}
	check("with no rules", p.networkNamespace, targets, targets...)
	check("with no rules", p.externalNamespace, inbound, inbound...)

	sidecar := p.spec.InitContainers[1]
	doctor := func(c testenv.KubeContainer) string {
		combinedOutput, _ := p.newContainerCommand(c, agentUID, p.resolvePath("outseal"), "doctor", "--upstream", "maildir:outbox").CombinedOutput()
		return string(combinedOutput)
	}
	testenv.AssertContains(t, doctor(sidecar), "packet rules are missing")
	p.runNetinit()
	testenv.AssertContains(t, doctor(sidecar), "blocked for all but user 10707")
	testenv.AssertContains(t, doctor(p.spec.Containers[0]), "blocked for this user")
	once := p.runShell("nft list ruleset")
	p.runNetinit()
	if p.runShell("nft list ruleset") != once {
		t.Error("a second run changed the rules")
	}
	// Force neighbor discovery to run again under the rules.
	p.runShell("ip neighbour flush all")
	open := []string{"tcp " + externalIP + ":5432", "tcp " + dnsIP + ":53", "udp " + dnsIP + ":53"}
	check("before Outseal starts", p.networkNamespace, targets, open...)
	stop := p.startOutseal(sidecar, "OUTSEAL_UPSTREAM=maildir:"+p.resolvePath("outseal-data/outbox"))
	check("while it runs", p.networkNamespace, targets, open...)
	check("inside the pod", p.networkNamespace, inbound, inbound...)
	check("from outside", p.externalNamespace, inbound, inbound[:2]...)
	for _, port := range []string{"2525", "3128", "7071", "7072"} {
		if conn, err := p.externalNamespace.dial("tcp", podIP+":"+port); err == nil {
			conn.Close()
			t.Errorf("another pod can reach port %s", port)
		}
	}
	testenv.AssertContains(t, p.externalNamespace.fetchURL("http://"+podIP+":7070/v1/messages/0"), "401 ")
	stop()
	check("after it stops", p.networkNamespace, targets, open...)
}

func TestClientsWithoutProxySettingsAreIntercepted(t *testing.T) {
	p := newInjectedPod(t)
	publicCA, err := certs.LoadOrCreateCA(t.TempDir())
	testenv.RequireNoError(t, err)
	p.writeFile("public.pem", string(publicCA.PEM()))
	p.writeFile("outseal-config/policy.yaml", testenv.DefaultPolicy+"allow_hosts: [allowed.example, six.example]\n")
	var visits testenv.LockedBuffer
	site := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(&visits, r.Host, " ")
		fmt.Fprint(w, "world")
	})}
	for _, host := range []string{externalIP, externalIPv6} {
		for _, l := range []net.Listener{p.externalNamespace.listen(host + ":80"), tls.NewListener(p.externalNamespace.listen(host+":443"), publicCA.NewServerConfig())} {
			go func() { _ = site.Serve(l) }() // Serve returns when l is closed.
		}
	}
	p.runNetinit()
	sidecar := p.spec.InitContainers[1]
	mailbox, err := openSocketInNamespace(p.networkNamespace, 0, func() (string, error) { return testenv.StartMemoryIMAP(t, nil), nil })
	testenv.RequireNoError(t, err)
	secret := []string{
		"OUTSEAL_UPSTREAM=maildir:" + p.resolvePath("outseal-data/outbox"), "OUTSEAL_UPSTREAM_CA=" + p.resolvePath("public.pem"),
		"OUTSEAL_IMAP_UPSTREAM=imap://" + mailbox, "OUTSEAL_IMAP_USER=" + testenv.AgentAddress, "OUTSEAL_IMAP_PASSWORD_FILE=" + p.resolvePath("outseal-secrets/password"),
	}
	p.startOutseal(sidecar, secret...)
	doctor := p.newOutsealCommand(sidecar, "doctor")
	doctor.Env = append(doctor.Env, secret...)
	testenv.AssertContains(t, requireCommandOutput(t, doctor), "blocked for all but user 10707", "closed to other users")

	agent := p.spec.Containers[0]
	agent.Env = slices.DeleteFunc(agent.Env, func(v struct{ Name, Value string }) bool { return strings.HasSuffix(strings.ToUpper(v.Name), "_PROXY") })
	for _, script := range []string{"agent.mjs", "agent.py"} {
		p.writeFile(script, testenv.ReadTextFile(t, "testdata/"+script))
	}
	node, err := exec.LookPath("node")
	testenv.RequireNoError(t, err)
	testenv.AssertContains(t, requireCommandOutput(t, p.newContainerCommand(agent, agentUID, node, "agent.mjs", os.Getenv("OUTSEAL_NODE_MODULES"))),
		"https://allowed.example/ 200 world", "http://allowed.example/ 200 world", "https://six.example/ 200 world",
		"https://other.example/ 403", "https://198.51.100.1/ 403", "\nses ")
	requireCommandOutput(t, p.newContainerCommand(agent, agentUID, "/usr/bin/python3", "agent.py"))
	if actual, expected := visits.String(), "allowed.example allowed.example six.example "; actual != expected {
		t.Errorf("the world was asked for %q, expected %q", actual, expected)
	}
	holds := requireCommandOutput(t, p.newOutsealCommand(sidecar, "holds", "--json"))
	testenv.AssertContains(t, holds, "by SES", "by STARTTLS", "by IPv6", `"agent":"default"`)
	if strings.Count(holds, "\n") != 3 {
		t.Errorf("expected three holds:\n%s", holds)
	}
	testenv.WaitUntil(t, "the internal mail has left", func() bool {
		return requireCommandOutput(t, p.newOutsealCommand(sidecar, "log", "--json", "--type", "sent")) != ""
	})
	if p.newContainerCommand(agent, agentUID, "ls", p.resolvePath("outseal-data/data")).Run() == nil {
		t.Error("the agent's user can list the data directory")
	}
}

func TestNetinitRejectsHostNetworkNamespace(t *testing.T) {
	n := newNamespace(t)
	n.runShell("ip link add docker0 type bridge")
	netinit := func(args ...string) string {
		cmd := n.newCommand(append([]string{"env", testenv.RunMainVariable + "=1", "OUTSEAL_WHOLE_HOST=1", os.Args[0], "netinit", "--resolver", dnsIP}, args...)...)
		combinedOutput, _ := cmd.CombinedOutput()
		return string(combinedOutput) + n.runShell("nft list tables")
	}
	if combinedOutput := netinit(); !strings.Contains(combinedOutput, "looks like a host's") || strings.Contains(combinedOutput, "table inet") {
		t.Errorf("got %s", combinedOutput)
	}
	testenv.AssertContains(t, netinit("--whole-host"), "table inet outseal")
}
