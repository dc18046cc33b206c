package hub

import (
	"log"
	"sync"
	"testing"

	"github.com/outseal/outseal/cmd/internal/peer"
	"github.com/outseal/outseal/cmd/internal/testenv"
)

// sharedDatabase is one PostgreSQL server for all tests, because its startup takes longer than most tests.
var sharedDatabase struct {
	peer.PostgresServer
	once sync.Once
	err  error
}

func TestMain(m *testing.M) {
	testenv.RunTests(m)
	if sharedDatabase.Server != nil {
		if err := sharedDatabase.Stop(); err != nil {
			log.Fatal("stopping PostgreSQL: ", err)
		}
	}
}
