package ledger

import (
	"encoding/binary"
	"sync"
	"time"
	"uuid"

	"github.com/outseal/outseal/ledger/chain"
)

// NewID returns a time-ordered id for an owner of class chain.Mail.
func NewID() uuid.UUID { return NewOwnerID(chain.ClassMail) }

// NewOwnerID is NewID for an owner whose content is retained as the given class.
// Its age counts from now, also for content that is added later.
func NewOwnerID(class chain.Class) uuid.UUID { return class.TagID(generateID()) }

var lastID struct {
	sync.Mutex
	// timestampBits is the last ID's high 64 bits: milliseconds, the version and 12 bits of fraction.
	timestampBits uint64
	// now replaces the system clock if it is set.
	now func() time.Time
}

// SetIDClock sets now as the process's time source for IDs, as after a restart with that clock. It is for simulations; nil
// selects the system clock.
func SetIDClock(now func() time.Time) {
	lastID.Lock()
	defer lastID.Unlock()
	lastID.now, lastID.timestampBits = now, 0
}

// resetLastIDTimestamp resynchronizes IDs with the clock after a backward step. They would otherwise have future timestamps,
// which time searches and retention miss.
func resetLastIDTimestamp() {
	lastID.Lock()
	defer lastID.Unlock()
	now := time.Now
	if lastID.now != nil {
		now = lastID.now
	}
	if time.UnixMilli(int64(lastID.timestampBits>>16)).Sub(now()) > time.Second {
		lastID.timestampBits = 0
	}
}

// generateID keeps IDs monotonic across a backward clock step, unlike uuid.NewV7, until resetLastIDTimestamp is called.
func generateID() uuid.UUID {
	const fraction, millisecond = 1<<12 - 1, 1 << 16
	id := uuid.NewV7()
	lastID.Lock()
	defer lastID.Unlock()
	if lastID.now != nil {
		first := chain.ComputeMinID(lastID.now())
		copy(id[:8], first[:])
	}
	next := lastID.timestampBits + 1
	if next&fraction == 0 {
		next = lastID.timestampBits&^fraction + millisecond
	}
	lastID.timestampBits = max(next, binary.BigEndian.Uint64(id[:]))
	binary.BigEndian.PutUint64(id[:], lastID.timestampBits)
	return id
}
