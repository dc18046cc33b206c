package anchor_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	"golang.org/x/mod/sumdb/note"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
)

const witnessName = "witness.example.com"

// mockWitness implements c2sp.org/tlog-witness and c2sp.org/tlog-cosignature for one log.
type mockWitness struct {
	anchor    anchor.Anchor
	publicKey string
	keyID     []byte
	origin    string

	mu          sync.Mutex
	logVerifier note.Verifier
	privateKey  ed25519.PrivateKey
	size        uint64
	root        []byte
}

func startWitness(t *testing.T, l *ledger.Ledger) *mockWitness {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	requireNoError(t, err)
	typedKey := slices.Concat([]byte{0x04}, []byte(public))
	keyHash := sha256.Sum256(slices.Concat([]byte(witnessName+"\n"), typedKey))
	w := &mockWitness{origin: l.Signer.Origin(), privateKey: private, keyID: keyHash[:4]}
	w.publicKey = fmt.Sprintf("%s+%x+%s", witnessName, w.keyID, base64.StdEncoding.EncodeToString(typedKey))
	w.logVerifier, err = note.NewVerifier(l.Signer.PublicKey())
	requireNoError(t, err)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /add-checkpoint", func(response http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		status, reply := w.addCheckpoint(string(body))
		if status == http.StatusConflict {
			response.Header().Set("Content-Type", "text/x.tlog.size")
		}
		response.WriteHeader(status)
		_, _ = io.WriteString(response, reply)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	w.anchor, err = anchor.OpenWitness(server.URL + " " + w.publicKey)
	requireNoError(t, err)
	return w
}

func (w *mockWitness) addCheckpoint(body string) (status int, reply string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	header, signed, _ := strings.Cut(body, "\n\n")
	if !strings.HasPrefix(signed, w.origin+"\n") {
		return http.StatusNotFound, ""
	}
	checkpoint, err := note.Open([]byte(signed), note.VerifierList(w.logVerifier))
	if err != nil {
		return http.StatusForbidden, ""
	}
	headerLines, checkpointLines := strings.Split(header, "\n"), strings.Split(checkpoint.Text, "\n")
	size, _ := strconv.ParseUint(checkpointLines[1], 10, 64)
	root, _ := base64.StdEncoding.DecodeString(checkpointLines[2])
	var oldSize uint64
	if _, err := fmt.Sscanf(headerLines[0], "old %d", &oldSize); err != nil || oldSize > size {
		return http.StatusBadRequest, ""
	}
	var hashes [][]byte
	for _, line := range headerLines[1:] {
		hash, _ := base64.StdEncoding.DecodeString(line)
		hashes = append(hashes, hash)
	}
	if oldSize != w.size || size == w.size && size > 0 && !bytes.Equal(root, w.root) {
		return http.StatusConflict, fmt.Sprintln(w.size)
	}
	if oldSize == 0 && len(hashes) > 0 || oldSize > 0 && proof.VerifyConsistency(rfc6962.DefaultHasher, oldSize, size, hashes, w.root, root) != nil {
		return http.StatusUnprocessableEntity, ""
	}
	w.size, w.root = size, root
	timestamp := uint64(time.Now().Unix())
	signature := ed25519.Sign(w.privateKey, fmt.Appendf(nil, "cosignature/v1\ntime %d\n%s", timestamp, checkpoint.Text))
	encoded := base64.StdEncoding.EncodeToString(slices.Concat(w.keyID, binary.BigEndian.AppendUint64(nil, timestamp), signature))
	return http.StatusOK, "— " + witnessName + " " + encoded + "\n"
}

func TestWitnessCosignsAcrossPublisherRestarts(t *testing.T) {
	l := openLedger(t, t.TempDir())
	w := startWitness(t, l)
	for range 2 {
		publisher, events := newPublisher(l, w.anchor)
		for range 2 {
			appendRecords(t, l, "a", "b", "c")
			requireNoError(t, publisher.PublishCheckpoint(t.Context()))
			signed, err := ledger.Read(l, anchor.LoadWitnessedCheckpoint)
			requireNoError(t, err)
			_, err = chain.OpenCosignature(signed, w.publicKey)
			requireNoError(t, err)
			if checkpoint, err := l.Signer.Keyring().OpenCheckpoint(signed); err != nil || checkpoint.Size != l.Size() || len(*events) != 0 {
				t.Fatalf("cosigned size %d of %d, error %v, events %v", checkpoint.Size, l.Size(), err, *events)
			}
		}
	}
}

func TestWitnessMisconfigurationIsReportedAsOutage(t *testing.T) {
	l := openLedger(t, t.TempDir())
	appendRecords(t, l, "a")
	for expected, misconfigure := range map[string]func(*mockWitness){
		l.Signer.PublicKey(): func(w *mockWitness) { w.origin = "other" },
		"configured key":     func(w *mockWitness) { w.privateKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)) },
	} {
		w := startWitness(t, l)
		w.mu.Lock()
		misconfigure(w)
		w.mu.Unlock()
		publisher, events := newPublisher(l, w.anchor)
		requireNoError(t, publisher.PublishCheckpoint(t.Context()))
		if s := publisher.Status(); s.AnchoredCount != 0 || !strings.Contains(s.Anchors[0].Error, expected) || !slices.Equal(*events, []chain.Type{chain.AnchorDown}) {
			t.Errorf("status %+v, events %v; expected an error with %q", s, *events, expected)
		}
	}
}
