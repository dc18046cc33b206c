package smtpd

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
)

// Any byte sequence round-trips if the sender dot-stuffs after every LF, as smtplib does.
func TestDotReaderUnstuffsAcrossReadBoundaries(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 5000 {
		raw := make([]byte, random.IntN(40))
		for j := range raw {
			raw[j] = "\r\n.x"[random.IntN(4)]
		}
		expected := string(raw) + "\r\n"
		wire := strings.ReplaceAll("\n"+expected, "\n.", "\n..")[1:] + ".\r\n"

		var source io.Reader = strings.NewReader(wire + "NEXT")
		if i%2 == 0 {
			source = iotest.OneByteReader(source)
		}
		in := bufio.NewReaderSize(source, 16)
		var body io.Reader = newDotReader(in)
		if i%3 == 0 {
			body = iotest.OneByteReader(body)
		}
		actual, err := io.ReadAll(body)
		if rest, _ := io.ReadAll(in); err != nil || string(actual) != expected || string(rest) != "NEXT" {
			t.Fatalf("%q gave %q and %v, and left %q", wire, actual, err, rest)
		}

		cut := wire[:random.IntN(len(wire))]
		if _, err := io.ReadAll(newDotReader(bufio.NewReader(strings.NewReader(cut)))); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("%q gave %v", cut, err)
		}
	}
}

func BenchmarkDotReader(b *testing.B) {
	for _, size := range []int{4 << 10, 5 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			wire := strings.Repeat(strings.Repeat("x", 61)+".\r\n", size/64) + ".\r\n"
			in := bufio.NewReaderSize(nil, maxLineBytes)
			b.SetBytes(int64(size))
			for b.Loop() {
				in.Reset(strings.NewReader(wire))
				_, err := io.Copy(io.Discard, newDotReader(in))
				requireNoError(b, err)
			}
		})
	}
}
