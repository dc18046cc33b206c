package fleet

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestClientDoesNotFollowRedirects(t *testing.T) {
	var requestCount atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		http.Redirect(w, r, "/other", http.StatusTemporaryRedirect)
	}))
	defer server.Close()
	client := &Client{URL: server.URL, Transport: server.Client().Transport}
	_, err := client.Join(t.Context(), JoinRequest{})
	if statusErr, ok := errors.AsType[*StatusError](err); !ok || statusErr.Status != http.StatusTemporaryRedirect || requestCount.Load() != 1 {
		t.Errorf("error = %v after %d requests, expected status 307 after 1", err, requestCount.Load())
	}
}
