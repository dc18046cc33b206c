// Package mockserver provides SMTP and HTTPS upstreams on loopback, for the demo and tests. They deliver nothing.
package mockserver

import (
	"bytes"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/outseal/outseal/proxy/certs"
)

// Request is a request as the server received it.
type Request struct {
	Method, Host string
	// Target is the raw path and query.
	Target    string
	Header    http.Header
	Body      []byte
	IsChunked bool
}

// HTTPServer is a mock for any HTTPS host that records every request. Map hosts to it with --resolve and trust it with
// --upstream-ca.
type HTTPServer struct {
	// Addr is the listen address. CAFile is the CA that issues its certificates for any host name.
	Addr, CAFile string

	server   *http.Server
	mu       sync.Mutex
	requests []Request
}

// StartHTTP starts a server whose CA is in dir. handler can reread the body; if nil, every response is an empty 200.
func StartHTTP(dir string, handler http.HandlerFunc) (*HTTPServer, error) {
	ca, err := certs.LoadOrCreateCA(dir)
	if err != nil {
		return nil, err
	}
	s := &HTTPServer{CAFile: filepath.Join(dir, "upstream-ca.pem")}
	if err := os.WriteFile(s.CAFile, ca.PEM(), 0o600); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s.Addr = listener.Addr().String()
	s.server = &http.Server{
		ReadHeaderTimeout: time.Minute, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.recordRequest(r) && handler != nil {
				handler(w, r)
			}
		}),
	}
	go s.server.Serve(tls.NewListener(listener, ca.NewServerConfig())) //nolint:errcheck // it ends with Close
	return s, nil
}

func (s *HTTPServer) recordRequest(r *http.Request) (complete bool) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return false
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, Request{r.Method, r.Host, r.RequestURI, r.Header, body, r.ContentLength < 0})
	return true
}

// FormatResolveEntry returns the --resolve value that maps host to the server.
func (s *HTTPServer) FormatResolveEntry(host string) string { return host + "=" + s.Addr }

// Requests returns the requests received so far.
func (s *HTTPServer) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Close closes the listener and all connections.
func (s *HTTPServer) Close() error { return s.server.Close() }
