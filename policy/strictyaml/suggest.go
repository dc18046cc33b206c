package strictyaml

import (
	"fmt"
	"strings"
)

// SuggestName returns a hint for an unknown word: the closest known name, or all of them if none is close.
func SuggestName(word string, known []string) string {
	word = strings.ToLower(strings.TrimSpace(word))
	nearest, minDistance := "", 2+min(len(word), 9)/3
	for _, candidate := range known {
		if distance := computeEditDistance(word, candidate); distance < minDistance {
			nearest, minDistance = candidate, distance
		}
	}
	if nearest == "" {
		return "expected one of " + strings.Join(known, ", ")
	}
	return fmt.Sprintf("did you mean %q?", nearest)
}

// computeEditDistance returns the Levenshtein distance between a and b.
func computeEditDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
