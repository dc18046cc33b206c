package history

import (
	"encoding/binary"
	"sort"
	"time"

	"github.com/outseal/outseal/ledger"
)

// maxRateWindow is the longest rate window that a policy may set.
const maxRateWindow = 24 * time.Hour

// rateTable stores the nonzero recipient counts by agent and second.
var rateTable = ledger.NewTable[int]("rate")

// RateCounter counts each agent's recent recipients. The zero value is ready: an
// agent's counts are read from the ledger when first needed.
type RateCounter struct{ bucketsByAgent map[string][]rateBucket }

type rateBucket struct {
	unixTime int64
	count    int
	// cumulativeCount includes all earlier buckets, so that a window's count requires one subtraction.
	cumulativeCount int
}

func encodeRateKey(agent string, unix int64) []byte {
	return binary.BigEndian.AppendUint64([]byte(agent+"\x00"), uint64(unix))
}

func (r *RateCounter) loadBuckets(tx *ledger.Tx, agent string) []rateBucket {
	buckets, loaded := r.bucketsByAgent[agent]
	if loaded {
		return buckets
	}
	total := 0
	for key, count := range rateTable.Scan(&tx.Reader, []byte(agent+"\x00"), ledger.Ascending) {
		total += count
		buckets = append(buckets, rateBucket{int64(binary.BigEndian.Uint64(key[len(key)-8:])), count, total})
	}
	tx.OnApplied(func() { r.cacheBuckets(agent, buckets) })
	return buckets
}

func (r *RateCounter) cacheBuckets(agent string, buckets []rateBucket) {
	if r.bucketsByAgent == nil {
		r.bucketsByAgent = map[string][]rateBucket{}
	}
	r.bucketsByAgent[agent] = buckets
}

// searchBuckets returns the index of the first bucket that is not before unix.
func searchBuckets(buckets []rateBucket, unix int64) int {
	return sort.Search(len(buckets), func(i int) bool { return buckets[i].unixTime >= unix })
}

func sumBuckets(buckets []rateBucket) int {
	if len(buckets) == 0 {
		return 0
	}
	return buckets[len(buckets)-1].cumulativeCount - buckets[0].cumulativeCount + buckets[0].count
}

// CountRecentRecipients counts the agent's recipients within the window.
func (r *RateCounter) CountRecentRecipients(tx *ledger.Tx, agent string, window time.Duration) int {
	buckets := r.loadBuckets(tx, agent)
	return sumBuckets(buckets[searchBuckets(buckets, tx.Now().Add(-window).Unix()):])
}

// AddRecipients adds the recipient count to the current bucket. Call it once per transaction.
func (r *RateCounter) AddRecipients(tx *ledger.Tx, agent string, recipients int) {
	buckets, now := r.loadBuckets(tx, agent), tx.Now().Unix()
	oldest, current := searchBuckets(buckets, now-int64(maxRateWindow.Seconds())), searchBuckets(buckets, now)
	for _, s := range buckets[:oldest] {
		rateTable.Delete(tx, encodeRateKey(agent, s.unixTime))
	}
	// After a clock rollback, future buckets are merged into the current one.
	for _, s := range buckets[searchBuckets(buckets, now+1):] {
		rateTable.Delete(tx, encodeRateKey(agent, s.unixTime))
	}
	latest := rateBucket{unixTime: now, count: sumBuckets(buckets[current:]) + recipients, cumulativeCount: recipients}
	if len(buckets) > 0 {
		latest.cumulativeCount += buckets[len(buckets)-1].cumulativeCount
	}
	rateTable.Put(tx, encodeRateKey(agent, now), latest.count)
	tx.OnApplied(func() { r.cacheBuckets(agent, append(buckets[oldest:current], latest)) })
}
