package ledger

import (
	"bytes"
	"hash/maphash"
	"sync/atomic"
)

const (
	// filterWordCount gives 4 MB, which avoids 95% of lookups at five million keys.
	filterWordCount = 1 << 19
	// filterPageSize is how many keys are read at once, so that Close and purges need not wait.
	filterPageSize = 10_000
)

// bloomFilter is a Bloom filter over the keys of sparse tables. Pebble has its own, but queries one in each level and none in
// the last.
//
// A key is added before it is written, and none is ever removed. The keys from before Open are added in the background, and
// until then a table is not filtered.
type bloomFilter struct {
	seed   maphash.Seed
	bitset []atomic.Uint64
	// isLoadedByPrefix has an entry for each queried table. Only transactions use the map.
	isLoadedByPrefix map[string]*atomic.Bool
}

func newBloomFilter() *bloomFilter {
	return &bloomFilter{maphash.MakeSeed(), make([]atomic.Uint64, filterWordCount), map[string]*atomic.Bool{}}
}

func (f *bloomFilter) locateBits(key []byte) (word *atomic.Uint64, bits uint64) {
	h := maphash.Bytes(f.seed, key)
	return &f.bitset[h%filterWordCount], 1<<(h>>58) | 1<<(h>>52&63) | 1<<(h>>46&63) | 1<<(h>>40&63)
}

func (f *bloomFilter) addKey(key []byte) {
	word, bits := f.locateBits(key)
	word.Or(bits)
}

func (f *bloomFilter) isDefinitelyAbsent(l *Ledger, prefix, key []byte) bool {
	loaded := f.isLoadedByPrefix[string(prefix)]
	if loaded == nil {
		loaded = new(atomic.Bool)
		f.isLoadedByPrefix[string(prefix)] = loaded
		go func() { loaded.Store(f.loadKeys(l, prefix) == nil) }()
	}
	word, bits := f.locateBits(key)
	return loaded.Load() && word.Load()&bits != bits
}

func (f *bloomFilter) loadKeys(l *Ledger, prefix []byte) (err error) {
	for from := prefix; from != nil && err == nil; {
		err = l.View(func(r *Reader) error {
			page, n := r.scanRange(from, computePrefixEnd(prefix), Ascending), 0
			from = nil
			for key := range page {
				n++
				if n > filterPageSize {
					from = bytes.Clone(key)
					break
				}
				f.addKey(key)
			}
			return nil
		})
	}
	return err
}
