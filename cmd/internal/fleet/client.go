package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
	"uuid"
)

// requestTimeout aborts a request to an unresponsive hub.
const requestTimeout = PollTimeout + 15*time.Second

// Client sends one ledger's requests to a hub.
type Client struct {
	URL       string
	Token     Token
	Secret    string
	Transport http.RoundTripper
}

// StatusError is a non-200 response from the hub.
type StatusError struct {
	Status  int
	Message string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the hub answers %d: %s", e.Status, e.Message)
}

// Join registers the ledger and returns the hub's versions of it.
func (c *Client) Join(ctx context.Context, h JoinRequest) (JoinResponse, error) {
	return c.postJSON[JoinResponse](ctx, "join", h)
}

// UploadBatch appends b to a version of the ledger.
func (c *Client) UploadBatch(ctx context.Context, version int64, b *Batch) (BatchResponse, error) {
	body, err := b.Encode()
	if err != nil {
		return BatchResponse{}, err
	}
	return c.post[BatchResponse](ctx, fmt.Sprintf("ledgers/%d/records", version), body)
}

// PollRequests returns the hub's pending requests, with commands in delivery order.
func (c *Client) PollRequests(ctx context.Context, version int64, p PollRequest) ([]Request, error) {
	return c.postJSON[[]Request](ctx, fmt.Sprintf("ledgers/%d/requests", version), p)
}

// SendResponse completes the request id.
func (c *Client) SendResponse(ctx context.Context, version int64, id uuid.UUID, a Response) error {
	_, err := c.postJSON[struct{}](ctx, fmt.Sprintf("ledgers/%d/answers/%s", version, id), a)
	return err
}

func (c *Client) postJSON[Out, In any](ctx context.Context, path string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return c.post[Out](ctx, path, body)
}

func (c *Client) post[Out any](ctx context.Context, path string, body []byte) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+PathPrefix+path, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token.Secret)
	request.Header.Set(SecretHeader, c.Secret)
	if len(body) > MaxSmallBodyBytes {
		// Otherwise a broken pipe could hide an error response.
		request.Header.Set("Expect", "100-continue")
	}
	// Redirects are not followed, because they would forward the secrets.
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return out, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, MaxResponseBytes))
	if response.StatusCode != http.StatusOK {
		return out, &StatusError{response.StatusCode, fmt.Sprintf("%.300q", strings.TrimSpace(string(reply)))}
	}
	if err == nil {
		err = json.Unmarshal(reply, &out)
	}
	return out, err
}
