package fleetsim

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	cosig "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/outseal/outseal/cmd/internal/fleet"
	"github.com/outseal/outseal/ledger/chain"
)

// Hub is a mock hub that acknowledges one sidecar's records without storing them, so that it uses about as little local CPU
// as a remote hub would.
type Hub struct {
	*httptest.Server
	Token fleet.Token
	// Signer signs commands. Requests are delivered to the sidecar, and Responses receives its replies.
	Signer    note.Signer
	Requests  chan fleet.Request
	Responses chan fleet.Response

	cosigner    note.Signer
	recordCount atomic.Int64
}

// StartHub listens on loopback.
func StartHub() (*Hub, error) {
	private, public, err := note.GenerateKey(rand.Reader, "simulated-hub")
	if err != nil {
		return nil, err
	}
	h := &Hub{Token: fleet.Token{Secret: "any", HubKey: public}, Requests: make(chan fleet.Request), Responses: make(chan fleet.Response, 1)}
	if h.Signer, err = note.NewSigner(private); err != nil {
		return nil, err
	}
	if h.cosigner, err = cosig.NewSignerForCosignatureV1(private); err != nil {
		return nil, err
	}
	mux, ledgerPath := http.NewServeMux(), fleet.PathPrefix+"ledgers/1/"
	mux.Handle(fleet.PathPrefix+"join", newJSONHandler(func(*http.Request, []byte) (fleet.JoinResponse, error) {
		empty := chain.Checkpoint{Root: new(chain.Tree).Root()}
		return fleet.JoinResponse{Versions: []fleet.LedgerVersion{{ID: 1, Checkpoint: empty}}, IndexSecret: []byte("terms")}, nil
	}))
	mux.Handle(ledgerPath+"records", newJSONHandler(h.handleBatch))
	mux.Handle(ledgerPath+"requests", newJSONHandler(h.handlePoll))
	mux.Handle(ledgerPath+"answers/", newJSONHandler(func(_ *http.Request, body []byte) (struct{}, error) {
		var a fleet.Response
		err := json.Unmarshal(body, &a)
		h.Responses <- a
		return struct{}{}, err
	}))
	h.Server = httptest.NewServer(mux)
	return h, nil
}

func newJSONHandler[Out any](handle func(*http.Request, []byte) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, readErr := io.ReadAll(r.Body)
		out, err := handle(r, body)
		if err = errors.Join(readErr, err); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(out) // An error means that the sidecar disconnected.
	}
}

func (h *Hub) handleBatch(_ *http.Request, body []byte) (fleet.BatchResponse, error) {
	b, err := fleet.DecodeBatch(body)
	if err != nil {
		return fleet.BatchResponse{}, err
	}
	head, err := chain.ReadCheckpoint([]byte(b.Checkpoint))
	if err != nil {
		return fleet.BatchResponse{}, err
	}
	h.recordCount.Add(int64(len(b.Lines)))
	signed, err := head.Sign(h.cosigner)
	_, line, _ := strings.Cut(string(signed), "\n\n")
	return fleet.BatchResponse{Cosignature: line}, err
}

func (h *Hub) handlePoll(r *http.Request, body []byte) ([]fleet.Request, error) {
	var p fleet.PollRequest
	if err := json.Unmarshal(body, &p); err != nil || p.NoWait {
		return nil, err
	}
	select {
	case request := <-h.Requests:
		return []fleet.Request{request}, nil
	case <-time.After(fleet.PollTimeout):
	case <-r.Context().Done():
	}
	return nil, nil
}

// Stop closes the server. It returns an error if the sidecar uploaded no records.
func (h *Hub) Stop() error {
	h.CloseClientConnections()
	h.Close()
	if h.recordCount.Load() == 0 {
		return errors.New("the uplink uploaded no records")
	}
	return nil
}
