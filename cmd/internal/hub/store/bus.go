package store

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outseal/outseal/ledger/backoff"
)

const (
	// QueueTopic signals a change to the review queue.
	QueueTopic = "queue"
	// BroadcastTopic notifies the subscribers of every topic.
	BroadcastTopic = "all"
	// pingInterval is the idle time after which the connection is pinged.
	pingInterval = 15 * time.Second
)

// LedgerTopic returns the topic that signals a new request for ledger id.
func LedgerTopic(id int64) string { return fmt.Sprint("ledger ", id) }

// NotifySQL notifies the subscribers of topic $1.
const NotifySQL = `SELECT pg_notify('outseal', $1)`

// NotificationBus signals subscribers when any replica commits a change. A signal has no payload and may be spurious, so the
// subscriber queries the database.
type NotificationBus struct {
	config        *pgx.ConnConfig
	startOnce     sync.Once
	cancel        context.CancelFunc
	ctx           context.Context
	listenerGroup sync.WaitGroup

	mu          sync.Mutex
	subscribers map[string]map[chan struct{}]bool
}

func newNotificationBus(config *pgx.ConnConfig) *NotificationBus {
	b := &NotificationBus{config: config, subscribers: map[string]map[chan struct{}]bool{}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

func (b *NotificationBus) close() {
	b.cancel()
	b.listenerGroup.Wait()
}

// Subscribe must precede the subscriber's first query, or a change could be missed.
func (b *NotificationBus) Subscribe(topic string) (notified <-chan struct{}, stop func()) {
	b.startOnce.Do(func() { b.listenerGroup.Go(b.run) })
	signal := make(chan struct{}, 1)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.subscribers[topic] == nil {
		b.subscribers[topic] = map[chan struct{}]bool{}
	}
	b.subscribers[topic][signal] = true
	return signal, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.subscribers[topic], signal)
		if len(b.subscribers[topic]) == 0 {
			delete(b.subscribers, topic)
		}
	}
}

func (b *NotificationBus) notifySubscribers(topic string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	signalAll := func(channels map[chan struct{}]bool) {
		for signal := range channels {
			select {
			case signal <- struct{}{}:
			default:
			}
		}
	}
	signalAll(b.subscribers[topic])
	if topic == BroadcastTopic {
		for _, channels := range b.subscribers {
			signalAll(channels)
		}
	}
}

var reconnectBackoff = backoff.Policy{Min: 250 * time.Millisecond, Max: 500 * time.Millisecond}

func (b *NotificationBus) run() {
	for range reconnectBackoff.Attempts(b.ctx) {
		b.listen()
	}
}

// listen returns when the connection fails. Queries then fail too, and report the error.
func (b *NotificationBus) listen() {
	conn, err := pgx.ConnectConfig(b.ctx, b.config)
	if err != nil {
		return
	}
	defer conn.Close(b.ctx)
	if _, err := conn.Exec(b.ctx, "LISTEN outseal"); err != nil {
		return
	}
	// Notifications may have been missed while disconnected.
	b.notifySubscribers(BroadcastTopic)
	for err == nil {
		waitCtx, cancel := context.WithTimeout(b.ctx, pingInterval)
		n, waitErr := conn.WaitForNotification(waitCtx)
		cancel()
		if waitErr == nil {
			b.notifySubscribers(n.Payload)
			continue
		}
		pingCtx, cancel := context.WithTimeout(b.ctx, pingInterval)
		err = conn.Ping(pingCtx)
		cancel()
	}
}
