package app

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"github.com/outseal/outseal/cmd/internal/config"
)

// listener is one configured address and its sockets.
type listener struct {
	configKey, address string
	// requiresAgentAuth means that a non-loopback address needs configured agents.
	requiresAgentAuth bool
	sockets           []net.Listener
}

type listenerSet []*listener

// bindListeners binds every port before anything is recorded or sent.
func (a *App) bindListeners(ctx context.Context) error {
	a.listeners = listenerSet{
		{configKey: "smtp", address: a.config.SMTP, requiresAgentAuth: true},
		{configKey: "smtps", address: a.config.SMTPS, requiresAgentAuth: true},
		{configKey: "imap", address: a.config.IMAP, requiresAgentAuth: true},
		{configKey: "http", address: a.config.HTTP, requiresAgentAuth: true},
		{configKey: "api", address: a.config.API},
		{configKey: "console", address: a.config.ConsoleAddr},
	}
	a.addCleanup(func() {
		for _, d := range a.listeners {
			for _, socket := range d.sockets {
				socket.Close()
			}
		}
	})
	for _, d := range a.listeners {
		if err := d.bindSockets(ctx, len(a.config.Agents) > 0); err != nil {
			return a.config.WrapSettingError(d.configKey, err)
		}
	}
	return nil
}

func (l *listener) bindSockets(ctx context.Context, hasAgents bool) error {
	address := strings.TrimSpace(l.address)
	if config.IsListenerDisabled(address) {
		return nil
	}
	var network net.ListenConfig
	socket, err := network.Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	l.sockets = append(l.sockets, socket)
	bound, _ := socket.Addr().(*net.TCPAddr)
	if l.requiresAgentAuth && !hasAgents && !bound.IP.IsLoopback() {
		return fmt.Errorf("%s is not a loopback address, so clients must log in\n"+
			"hint: add `agents:` to the config file; `outseal token NAME` prints an entry", address)
	}
	// Clients often resolve "localhost" to IPv6 first. Not every host supports IPv6.
	if bound.IP.Equal(net.IPv4(127, 0, 0, 1)) {
		if ipv6Socket, err := network.Listen(ctx, "tcp", net.JoinHostPort("::1", strconv.Itoa(bound.Port))); err == nil {
			l.sockets = append(l.sockets, ipv6Socket)
		}
	}
	return nil
}

func (ls listenerSet) findSockets(key string) []net.Listener {
	for _, d := range ls {
		if d.configKey == key {
			return d.sockets
		}
	}
	return nil
}

func (ls listenerSet) buildLogAttributes() (attrs []any) {
	for _, d := range ls {
		if len(d.sockets) > 0 {
			attrs = append(attrs, d.configKey, d.sockets[0].Addr().String())
		}
	}
	return attrs
}

// Addr returns the address of the listener with the config key, or "" if it is disabled.
func (a *App) Addr(key string) string {
	if sockets := a.listeners.findSockets(key); len(sockets) > 0 {
		return sockets[0].Addr().String()
	}
	return ""
}

// serveListener runs serve on each socket of the listener named key. If one returns before Stop, Run returns.
func (a *App) serveListener(key string, serve func(net.Listener) error) {
	for _, socket := range a.listeners.findSockets(key) {
		go func() {
			err := errors.Join(fmt.Errorf("the %s listener has stopped", key), serve(socket))
			select {
			case a.listenerErrors <- err:
			default:
			}
		}()
	}
}

// serveHTTP serves handler on the listener named key. Request contexts are canceled when the App stops, so a long poll does
// not consume the grace period.
func (a *App) serveHTTP(key string, handler http.Handler) {
	requestCtx, cancelRequests := context.WithCancel(context.Background())
	server := &http.Server{
		Handler: a.wrapHandlerWithRecovery(key, handler), ErrorLog: slog.NewLogLogger(a.logger.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 30 * time.Second, ReadTimeout: 10 * time.Minute, IdleTimeout: 2 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return requestCtx },
	}
	a.serveListener(key, func(l net.Listener) error { return server.Serve(netutil.LimitListener(l, a.config.MaxConnections)) })
	a.addStopFunc(func(ctx context.Context) error {
		cancelRequests()
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	})
}
