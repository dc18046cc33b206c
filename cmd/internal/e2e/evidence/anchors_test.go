//go:build integration

package evidence

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func runTool(t *testing.T, env []string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", args[0], err, out)
	}
	return string(out)
}

// startTool runs an external server until the test ends, and waits until it listens.
func startTool(t *testing.T, network, address string, env []string, args ...string) *testenv.LockedBuffer {
	cmd, log := exec.Command(args[0], args[1:]...), new(testenv.LockedBuffer)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), log, log
	testenv.RequireNoError(t, cmd.Start())
	t.Cleanup(func() {
		testenv.RequireNoError(t, cmd.Process.Kill())
		_ = cmd.Wait() // The process was killed.
	})
	testenv.WaitUntil(t, args[0]+" listens", func() bool {
		conn, err := net.Dial(network, address)
		return err == nil && conn.Close() == nil
	})
	return log
}

func findFreeAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.RequireNoError(t, err)
	defer l.Close()
	return l.Addr().String()
}

func TestArchiveUnderObjectLock(t *testing.T) {
	const user, password = "auditor", "not-a-real-password"
	t.Setenv("AWS_ACCESS_KEY_ID", user)
	t.Setenv("AWS_SECRET_ACCESS_KEY", password)
	address, home := findFreeAddress(t), t.TempDir()
	startTool(t, "tcp", address, []string{
		"MINIO_ROOT_USER=" + user, "MINIO_ROOT_PASSWORD=" + password, "HOME=" + home,
		"MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off",
	}, "minio", "server", "--quiet", "--address", address, t.TempDir())
	ctx := t.Context()
	s3, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(user, password, "")})
	testenv.RequireNoError(t, err)
	testenv.WaitUntil(t, "the bucket is made", func() bool { return s3.MakeBucket(ctx, "locked", minio.MakeBucketOptions{ObjectLocking: true}) == nil })
	testenv.RequireNoError(t, s3.MakeBucket(ctx, "unlocked", minio.MakeBucketOptions{}))
	archiveURL := "s3://locked/trail?endpoint=http://" + address

	s := testenv.StartServer(t, testenv.DefaultPolicy, "--archive", archiveURL, "--anchor", strings.Replace(archiveURL, "locked", "unlocked", 1))
	key := getPublicKey(s)
	testenv.WaitUntil(t, "the bucket with no lock is refused", func() bool { return len(s.ListRecords("--type", "ANCHOR_DOWN")) == 1 })
	s.Stop()
	older := filepath.Join(t.TempDir(), "older")
	testenv.RequireNoError(t, os.CopyFS(older, os.DirFS(s.DataDirectory)))
	s.Start()
	s.SendMailAndWait("Kept", strings.Repeat("for good\r\n", 30_000))
	s.Stop()

	for o := range s3.ListObjects(ctx, "locked", minio.ListObjectsOptions{Recursive: true, WithVersions: true}) {
		testenv.RequireNoError(t, o.Err)
		if s3.RemoveObject(ctx, "locked", o.Key, minio.RemoveObjectOptions{VersionID: o.VersionID, GovernanceBypass: true}) == nil {
			t.Fatalf("%s was not locked", o.Key)
		}
		if strings.Contains(o.Key, "segments") {
			_, err := s3.PutObject(ctx, "locked", o.Key, bytes.NewReader([]byte("junk")), 4, minio.PutObjectOptions{})
			testenv.RequireNoError(t, err)
		}
		testenv.RequireNoError(t, s3.RemoveObject(ctx, "locked", o.Key, minio.RemoveObjectOptions{}))
	}
	testenv.AssertContains(t, testenv.RunOutseal(t, "verify", "--from-archive", archiveURL, "--key", key).RequireSuccess(), fmt.Sprintf("%d records linked", len(s.ListRecords())), " 0 records not yet")
	s.DataDirectory = older
	testenv.RunOutseal(t, s.BuildServeArgs()...).AssertFailure(1, "rolled back")
}

func TestWitnessCosignsAndRefusesForks(t *testing.T) {
	dir, address := t.TempDir(), findFreeAddress(t)
	socket, keyFile, db := filepath.Join(dir, "s"), filepath.Join(dir, "key"), filepath.Join(dir, "db")
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	key := getPublicKey(s)
	s.Stop()
	origin, _, _ := strings.Cut(key, "+")
	runTool(t, nil, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keyFile)
	startTool(t, "unix", socket, nil, "ssh-agent", "-D", "-a", socket)
	runTool(t, []string{"SSH_AUTH_SOCK=" + socket}, "ssh-add", keyFile)
	runTool(t, nil, "witnessctl", "add-log", "-db", db, "-origin", origin)
	runTool(t, nil, "witnessctl", "add-key", "-db", db, "-origin", origin, "-key", key)
	log := startTool(t, "tcp", address, nil, "litewitness", "-name", "witness.example", "-db", db, "-ssh-agent", socket,
		"-listen", address, "-key", strings.Fields(runTool(t, nil, "ssh-keygen", "-l", "-f", keyFile))[1])
	testenv.WaitUntil(t, "the witness prints its key", func() bool { return strings.Contains(log.String(), "witness.example+") })
	_, rest, _ := strings.Cut(log.String(), "witness.example+")
	witnessKey := "witness.example+" + strings.Trim(strings.Fields(rest)[0], `"`)

	fork := filepath.Join(t.TempDir(), "fork")
	testenv.RequireNoError(t, os.CopyFS(fork, os.DirFS(s.DataDirectory)))
	witnessed := []string{"--witness", "http://" + address + " " + witnessKey}
	s.Args = witnessed
	s.Start()
	id := s.SendMailAndWait("Seen", "x")
	s.Stop()
	testenv.AssertContains(t, testenv.RunOutseal(t, "verify", "--proof", writeProofFile(s, id), "--key", key, "--witness-key", witnessKey).RequireSuccess(), "witness.example had seen")
	testenv.AssertContains(t, runJavaScriptVerifier(t, "proof", key, writeProofFile(s, id), witnessKey), "cosigned by witness.example", "ok")
	testenv.AssertContains(t, s.RunCommand("verify", "--witness-key", witnessKey).RequireSuccess(), " 0 records not yet")

	s.DataDirectory = fork
	testenv.RunOutseal(t, s.BuildServeArgs()...).AssertFailure(1, "were anchored", "it has")
	s.Args = nil
	s.Start()
	id = s.SendMailAndWait("Forked", "y")
	s.SendMailAndWait("Longer", "z")
	s.Stop()
	testenv.RunOutseal(t, "verify", "--proof", writeProofFile(s, id), "--key", key, "--witness-key", witnessKey).AssertFailure(1, "not cosigned")
	s.Args = witnessed
	testenv.RunOutseal(t, s.BuildServeArgs()...).AssertFailure(1, "are not those that were anchored")
}
