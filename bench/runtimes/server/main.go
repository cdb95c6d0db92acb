// Usage: server SECONDS
// A JSON service on loopback, and the clients that keep it busy.
package main

import (
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sort"
	"time"
)

type item struct {
	Name   string
	Digest [32]byte
}

func list(writer http.ResponseWriter, request *http.Request) {
	items := make([]item, 50)
	for i := range items {
		name := fmt.Sprint(request.URL.Path, i, time.Now())
		items[i] = item{name, sha256.Sum256([]byte(name))}
	}
	sort.Slice(items, func(a, b int) bool { return items[a].Digest[0] < items[b].Digest[0] })
	writer.Header().Set("Content-Encoding", "gzip")
	compressor, _ := gzip.NewWriterLevel(writer, gzip.BestSpeed)
	json.NewEncoder(compressor).Encode(items)
	compressor.Close()
}

func ask(server *httptest.Server) {
	for {
		response, err := server.Client().Get(server.URL + "/items")
		if err != nil {
			panic(err)
		}
		var items []item
		json.NewDecoder(response.Body).Decode(&items)
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

func main() {
	duration, err := time.ParseDuration(os.Args[1] + "s")
	if err != nil {
		panic(err)
	}
	server := httptest.NewTLSServer(http.HandlerFunc(list))
	for i := 0; i < 8; i++ {
		go ask(server)
	}
	time.Sleep(duration)
}
