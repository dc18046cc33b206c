package store

import (
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestBusSignalsSubscribersOfTopic(t *testing.T) {
	config, err := pgx.ParseConfig("host=" + t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	bus := newNotificationBus(config)
	bus.close() // Closing the bus prevents the listener from connecting.
	first, stopFirst := bus.Subscribe(LedgerTopic(1))
	second, stopSecond := bus.Subscribe(LedgerTopic(2))

	bus.notifySubscribers(LedgerTopic(1))
	bus.notifySubscribers(LedgerTopic(1))
	if len(first) != 1 || len(second) != 0 {
		t.Fatalf("signal counts = %d and %d, expected 1 and 0", len(first), len(second))
	}
	<-first
	stopFirst()
	bus.notifySubscribers(BroadcastTopic)
	if len(first) != 0 || len(second) != 1 {
		t.Fatalf("signal counts after a broadcast = %d and %d, expected 0 and 1", len(first), len(second))
	}
	stopSecond()
	if len(bus.subscribers) != 0 {
		t.Errorf("%d topics remain without subscribers", len(bus.subscribers))
	}
}
