package queue

import (
	"sync"
	"uuid"

	"github.com/outseal/outseal/ledger"
)

// Mail that exceeds these limits is read back from the ledger.
const (
	maxCachedDeliveries = 256
	maxCachedRecipients = 50
)

// deliveryCache caches newly queued mail for its first attempt.
type deliveryCache struct {
	mu   sync.Mutex
	byID map[uuid.UUID]*Delivery
}

func (c *deliveryCache) put(d *Delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.byID) < maxCachedDeliveries && len(d.Envelope.To) <= maxCachedRecipients {
		c.byID[d.Item.ID] = d
	}
}

// pop removes and returns the cached delivery, or nil if it is absent or its revision is stale.
func (c *deliveryCache) pop(l *ledger.Ledger, id uuid.UUID) *Delivery {
	c.mu.Lock()
	d := c.byID[id]
	delete(c.byID, id)
	c.mu.Unlock()
	if d == nil || l.UpdateAsync(d.checkRevision) != nil {
		return nil
	}
	return d
}
