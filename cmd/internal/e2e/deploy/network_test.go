//go:build integration && linux

package deploy

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/outseal/outseal/cmd/internal/netinit"
	"github.com/outseal/outseal/cmd/internal/testenv"
)

const (
	agentUID     = 1000
	podIP        = "198.51.100.2"
	externalIP   = "198.51.100.1"
	externalIPv6 = "[2001:db8::1]"
	dnsIP        = "198.51.100.53"
)

func requireCommandOutput(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	text, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, text)
	}
	return string(text)
}

// networkNamespace is a test-owned network namespace.
type networkNamespace struct {
	t    *testing.T
	name string
}

func newNamespace(t *testing.T) networkNamespace {
	n := networkNamespace{t, "outseal-" + rand.Text()[:8]}
	requireCommandOutput(t, exec.Command("ip", "netns", "add", n.name))
	t.Cleanup(func() { requireCommandOutput(t, exec.Command("ip", "netns", "delete", n.name)) })
	return n
}

func (n networkNamespace) newCommand(args ...string) *exec.Cmd {
	return exec.Command("ip", append([]string{"netns", "exec", n.name}, args...)...)
}

func (n networkNamespace) runShell(script string) string {
	n.t.Helper()
	return requireCommandOutput(n.t, n.newCommand("sh", "-ec", script))
}

// openSocketInNamespace calls open in namespace n with the file system user uid.
func openSocketInNamespace[T any](n networkNamespace, uid int, open func() (T, error)) (socket T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // Never unlocked, so the thread ends with the goroutine.
		var f *os.File
		if f, err = os.Open("/run/netns/" + n.name); err != nil {
			return
		}
		defer f.Close()
		if err = errors.Join(unix.Setns(int(f.Fd()), unix.CLONE_NEWNET), unix.Setfsuid(uid)); err == nil {
			socket, err = open()
		}
	}()
	<-done
	return socket, err
}

func (n networkNamespace) dial(network, address string) (net.Conn, error) {
	return openSocketInNamespace(n, agentUID, func() (net.Conn, error) { return net.DialTimeout(network, address, 3*time.Second) })
}

func (n networkNamespace) listen(address string) net.Listener {
	listener, err := openSocketInNamespace(n, 0, func() (net.Listener, error) { return net.Listen("tcp", address) })
	testenv.RequireNoError(n.t, err)
	n.t.Cleanup(func() { listener.Close() })
	return listener
}

// fetchURL returns the status and body of a reply, or the error.
func (n networkNamespace) fetchURL(url string) string {
	dial := func(_ context.Context, network, address string) (net.Conn, error) { return n.dial(network, address) }
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

// simulatedPod runs a manifest like a kubelet, in a namespace connected only to externalNamespace. Neither has another
// route.
type simulatedPod struct {
	networkNamespace
	externalNamespace networkNamespace
	spec              testenv.KubeSpec
	// rootDirectory contains the binary and a directory for each volume.
	rootDirectory string
}

func newPod(t *testing.T, manifest string) *simulatedPod {
	root, err := os.MkdirTemp("", "outseal-pod-")
	testenv.RequireNoError(t, err)
	t.Cleanup(func() { os.RemoveAll(root) })
	p := &simulatedPod{newNamespace(t), newNamespace(t), testenv.ParsePodSpecs(t, manifest)[0], root}
	testenv.RequireNoError(t, os.Chmod(root, 0o755))
	requireCommandOutput(t, exec.Command("cp", os.Args[0], p.resolvePath("outseal")))
	p.runShell("ip link add eth0 type veth peer name eth0 netns " + p.externalNamespace.name)
	p.externalNamespace.runShell(`ip addr add 198.51.100.1/24 dev eth0; ip addr add 198.51.100.53/24 dev eth0
		ip addr add 2001:db8::1/64 dev eth0 nodad; ip link set eth0 up`)
	p.runShell(`ip addr add 198.51.100.2/24 dev eth0; ip addr add 2001:db8::2/64 dev eth0 nodad; ip link set eth0 up; ip link set lo up`)

	hostname, err := os.Hostname()
	testenv.RequireNoError(t, err)
	p.writeFile("hosts", "198.51.100.1 smtp.provider.example allowed.example other.example email.us-east-1.amazonaws.com\n2001:db8::1 six.example\n"+podIP+" "+hostname+"\n")
	p.writeFile("resolv.conf", "nameserver "+dnsIP+"\n")
	for _, volume := range p.spec.Volumes {
		if volume.Secret != nil {
			file := volume.Name + "/password"
			p.writeFile(file, testenv.UpstreamPassword+"\n")
			testenv.RequireNoError(t, errors.Join(os.Chown(p.resolvePath(file), 0, netinit.UID), os.Chmod(p.resolvePath(file), cmp.Or(volume.Secret.Mode, 0o644))))
		}
		for _, object := range testenv.ParseKubeObjects(t, manifest) {
			for name, text := range object.Data {
				if object.Metadata.Name == volume.ConfigMap.Name {
					p.writeFile(volume.Name+"/"+name, text)
				}
			}
		}
	}
	return p
}

func (p *simulatedPod) resolvePath(name string) string { return filepath.Join(p.rootDirectory, name) }

func (p *simulatedPod) writeFile(name, text string) {
	testenv.RequireNoError(p.t, os.MkdirAll(filepath.Dir(p.resolvePath(name)), 0o755))
	testenv.RequireNoError(p.t, os.WriteFile(p.resolvePath(name), []byte(text), 0o644))
}

// newContainerCommand returns a command with the user, capabilities and variables of c. Mount paths are rewritten to the
// volume directories.
func (p *simulatedPod) newContainerCommand(c testenv.KubeContainer, uid int, args ...string) *exec.Cmd {
	var paths []string
	for _, mount := range c.Mounts {
		directory := p.resolvePath(mount.Name)
		testenv.RequireNoError(p.t, errors.Join(os.MkdirAll(directory, 0o755), os.Chown(directory, 0, netinit.UID), os.Chmod(directory, 0o775)))
		paths = append(paths, mount.Path, directory)
	}
	capabilities, rewritePaths := "-all", strings.NewReplacer(paths...).Replace
	for _, added := range c.Security.Capabilities.Add {
		capabilities += ",+" + strings.ToLower(added)
	}
	if c.Security.RunAsUser != nil {
		uid = *c.Security.RunAsUser
	}
	// ip runs the command in a separate mount namespace.
	cmd := p.newCommand("sh", "-ec", `for f in hosts resolv.conf; do mount --bind "$0/$f" /etc/$f; done; exec "$@"`, p.rootDirectory,
		"setpriv", "--reuid", strconv.Itoa(uid), "--regid", strconv.Itoa(uid), "--clear-groups", "--no-new-privs", "--bounding-set", capabilities)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, rewritePaths(arg))
	}
	// A read-only root file system has no temporary directory.
	cmd.Dir, cmd.Env = p.rootDirectory, []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=/nonexistent", testenv.RunMainVariable + "=1"}
	for _, variable := range c.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+rewritePaths(variable.Value))
	}
	return cmd
}

// newOutsealCommand is the equivalent of `kubectl exec` of outseal in c.
func (p *simulatedPod) newOutsealCommand(c testenv.KubeContainer, args ...string) *exec.Cmd {
	return p.newContainerCommand(c, netinit.UID, append([]string{p.resolvePath("outseal")}, args...)...)
}

// startOutseal starts Outseal's container, with the variables of its Secret, and
// waits for the probe that a kubelet would make from outside.
func (p *simulatedPod) startOutseal(c testenv.KubeContainer, secret ...string) (stop func()) {
	cmd, log := p.newOutsealCommand(c, c.Args...), new(testenv.LockedBuffer)
	cmd.Env, cmd.Stderr = append(cmd.Env, secret...), log
	testenv.RequireNoError(p.t, cmd.Start())
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	stop = func() {
		if cmd.Process.Signal(syscall.SIGTERM) == nil {
			testenv.RequireNoError(p.t, <-exited)
		}
	}
	p.t.Cleanup(func() {
		if p.t.Failed() {
			p.t.Logf("Outseal's log:\n%s", log)
		}
		stop()
	})
	testenv.WaitUntil(p.t, "the probe passes", func() bool {
		if len(exited) > 0 {
			p.t.Fatal(<-exited)
		}
		return p.externalNamespace.fetchURL("http://"+podIP+":7070/readyz") == "200 ok\n"
	})
	return stop
}
