// Package control runs operations on a data directory whether or not a server has it open. Only one process can open the
// ledger, so an operation runs in the server, over a Unix socket in the directory, or else in the caller. Access to the
// socket implies access to the keys, and grants administrator rights.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/core"
	"github.com/outseal/outseal/egress/gate"
	"github.com/outseal/outseal/ledger"
)

// lockTimeout is how long a command waits for another process to close the ledger.
const lockTimeout = 30 * time.Second

// Client is the admin.Executor of the data directory Dir.
type Client struct {
	Dir string
	// isReadOnly overrides the operation's access mode.
	isReadOnly bool
}

// responseFrame is one line of a response. The last frame has no Item. Error and ErrorKinds are those of an admin.Failure.
type responseFrame[Item any] struct {
	Item       *Item    `json:"item,omitempty"`
	Result     any      `json:"out,omitempty"`
	Error      string   `json:"error,omitempty"`
	ErrorKinds []string `json:"kinds,omitempty"`
}

// Execute implements admin.Executor.
func (c Client) Execute(ctx context.Context, call *admin.Call) error {
	if call.Transports&admin.TransportSocket == 0 {
		return fmt.Errorf("operation %s on the control socket: %w", call.Name, errors.ErrUnsupported)
	}
	access := call.Access
	if c.isReadOnly {
		access = admin.AccessRead
	}
	deadline := time.Now().Add(lockTimeout)
	for retryIndex := 0; ctx.Err() == nil; retryIndex++ {
		if conn, err := dialSocket(ctx, c.Dir); err == nil {
			return callServer(ctx, conn, call)
		}
		l, err := openOffline(c.Dir, access)
		if errors.Is(err, ledger.ErrLocked) && time.Now().Before(deadline) {
			ledger.LockBackoff.Wait(ctx, retryIndex)
			continue
		} else if err != nil {
			return err
		}
		services, err := core.NewServices(l, gate.Options{}, nil)
		if err == nil {
			err = (&admin.LocalService{Backend: admin.NewBackend(services)}).Execute(ctx, call)
		}
		return errors.Join(err, l.Close())
	}
	return ctx.Err()
}

func callServer(ctx context.Context, conn net.Conn, call *admin.Call) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	encoder := json.NewEncoder(conn)
	if err := errors.Join(encoder.Encode(call.Name), encoder.Encode(call.Input)); err != nil {
		return fmt.Errorf("sending the request to the server: %w", err)
	}
	for decoder := json.NewDecoder(conn); ; {
		f := responseFrame[json.RawMessage]{Result: call.Result}
		switch err := decoder.Decode(&f); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return fmt.Errorf("reading the server's response: %w", err)
		case f.Error != "":
			return &admin.Failure{Text: f.Error, Kinds: f.ErrorKinds}
		case f.Item == nil:
			return nil
		}
		if err := call.EmitJSON(*f.Item); err != nil {
			return err
		}
	}
}
