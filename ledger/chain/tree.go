package chain

import (
	"crypto/sha256"
	"math/bits"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// Tree is the right edge of an RFC 6962 Merkle tree: enough to extend the tree
// and compute its root in constant memory.
type Tree struct {
	size uint64
	// subtreeRoots are the roots of the complete subtrees, largest first.
	subtreeRoots []Digest
}

// Subtree identifies the complete subtree of 2^Level leaves at position Index on its level.
type Subtree struct {
	Level int
	Index uint64
}

// LoadTree rebuilds the edge of a tree of the given size from its subtrees' roots.
func LoadTree(size uint64, root func(Subtree) (Digest, error)) (Tree, error) {
	t := Tree{size: size}
	for level := bits.Len64(size) - 1; level >= 0; level-- {
		if size>>level&1 == 0 {
			continue
		}
		subtreeRoot, err := root(Subtree{level, size>>level - 1})
		if err != nil {
			return Tree{}, err
		}
		t.subtreeRoots = append(t.subtreeRoots, subtreeRoot)
	}
	return t, nil
}

// Size is the number of leaves.
func (t *Tree) Size() uint64 { return t.size }

// SubtreeRoots returns the roots that LoadTree requests, in the same order.
func (t *Tree) SubtreeRoots() []Digest { return slices.Clone(t.subtreeRoots) }

// CopyFrom makes t an independent copy of from.
func (t *Tree) CopyFrom(from *Tree) {
	t.size, t.subtreeRoots = from.size, append(t.subtreeRoots[:0], from.subtreeRoots...)
}

// Append adds leaf and calls onSubtree, if not nil, for each inner subtree that leaf completes.
func (t *Tree) Append(leaf Digest, onSubtree func(Subtree, Digest)) {
	node := leaf
	for level := 1; t.size>>(level-1)&1 == 1; level++ {
		last := len(t.subtreeRoots) - 1
		node, t.subtreeRoots = hashNode(t.subtreeRoots[last], node), t.subtreeRoots[:last]
		if onSubtree != nil {
			onSubtree(Subtree{level, t.size >> level}, node)
		}
	}
	t.subtreeRoots = append(t.subtreeRoots, node)
	t.size++
}

// Root returns the Merkle tree hash.
func (t *Tree) Root() Digest {
	if t.size == 0 {
		return sha256.Sum256(nil)
	}
	root := t.subtreeRoots[len(t.subtreeRoots)-1]
	for _, subtreeRoot := range slices.Backward(t.subtreeRoots[:len(t.subtreeRoots)-1]) {
		root = hashNode(subtreeRoot, root)
	}
	return root
}

func hashNode(left, right Digest) Digest {
	return Digest(tlog.NodeHash(tlog.Hash(left), tlog.Hash(right)))
}
