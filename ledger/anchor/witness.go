package anchor

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// witnessAnchor is a client of the c2sp.org/tlog-witness protocol.
type witnessAnchor struct{ url, publicKey string }

// OpenWitness parses text of the form "URL KEY". It does no I/O.
func OpenWitness(text string) (Anchor, error) {
	fields := strings.Fields(text)
	if len(fields) != 2 {
		return nil, errors.New("expected the witness's URL and its public key, separated by a space")
	}
	if u, err := url.Parse(fields[0]); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
		return nil, errors.New("the witness's address is not a URL such as https://witness.example.com")
	}
	_, err := chain.NewWitnessVerifier(fields[1])
	return witnessAnchor{strings.TrimSuffix(fields[0], "/"), fields[1]}, err
}

func (w witnessAnchor) Name() string { return w.url }

// checkConsistency requests a cosignature, since the protocol has no read-only request.
func (w witnessAnchor) checkConsistency(ctx context.Context, l *ledger.Ledger) (uint64, error) {
	signed, err := l.Signer.Checkpoint()
	if err != nil {
		return 0, err
	}
	c, err := chain.ReadCheckpoint(signed)
	if err == nil {
		_, err = w.publishCheckpoint(ctx, l, 0, signedCheckpoint{c, signed})
	}
	return c.Size, err
}

func (w witnessAnchor) publishCheckpoint(ctx context.Context, l *ledger.Ledger, from uint64, to signedCheckpoint) ([]byte, error) {
	baseNote, _ := chain.CutKeyRotations(to.signedNote)
	status, reply, err := w.addCheckpoint(ctx, l, from, to.Size, baseNote)
	// The body of a 409 response is the size of the witness's latest checkpoint.
	if witnessSize, parseErr := strconv.ParseUint(string(bytes.TrimSpace(reply)), 10, 64); status == http.StatusConflict && parseErr == nil {
		from = witnessSize
		if from > to.Size {
			return nil, newDivergedError(l, from)
		}
		status, reply, err = w.addCheckpoint(ctx, l, from, to.Size, baseNote)
	}
	switch {
	case err != nil:
		return nil, err
	case status == http.StatusUnprocessableEntity || status == http.StatusConflict && from == to.Size:
		return nil, newDivergedError(l, from)
	case status == http.StatusForbidden || status == http.StatusNotFound:
		return nil, fmt.Errorf("the witness returned status %d; have its operator add the key %s", status, l.Signer.PublicKey())
	case status != http.StatusOK:
		return nil, fmt.Errorf("the witness returned status %d: %.200q", status, reply)
	}
	for line := range bytes.Lines(reply) {
		line = append(bytes.TrimSpace(bytes.Clone(line)), '\n')
		if _, err := chain.OpenCosignature(slices.Concat(baseNote, line), w.publicKey); err == nil {
			return line, nil
		}
	}
	return nil, errors.New("the witness's response is not signed with its configured key")
}

func (w witnessAnchor) addCheckpoint(ctx context.Context, l *ledger.Ledger, oldSize, size uint64, signed []byte) (status int, reply []byte, err error) {
	consistencyProof, err := l.ProveConsistency(size, oldSize)
	if err != nil {
		return 0, nil, err
	}
	body := fmt.Appendf(nil, "old %d\n", oldSize)
	for _, hash := range consistencyProof {
		body = append(base64.StdEncoding.AppendEncode(body, hash[:]), '\n')
	}
	body = append(append(body, '\n'), signed...)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url+"/add-checkpoint", bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	// Ignore the proxy environment variables, which may point at Outseal itself.
	transport := &http.Transport{DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(io.LimitReader(response.Body, maxNoteBytes))
	return response.StatusCode, reply, err
}
