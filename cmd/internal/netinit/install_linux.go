package netinit

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/outseal/outseal/proxy/redirect"
)

// Install replaces the table "inet outseal" of this network namespace in one transaction, so there is no interval without
// rules when it runs again.
func (r Rules) Install() error {
	conn, err := nftables.New()
	if err != nil {
		return fmt.Errorf("the kernel does not support nftables: %w", err)
	}
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: "outseal"}
	conn.DelTable(conn.AddTable(table)) // Deleting an absent table would fail.
	conn.AddTable(table)
	addChain := func(chain *nftables.Chain, rules []ruleExpressions) {
		chain.Table = table
		conn.AddChain(chain)
		for _, rule := range rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
		}
	}
	addChain(&nftables.Chain{Name: "capture", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest}, r.buildRedirectRules())
	addChain(&nftables.Chain{
		Name: "leave", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityFilter,
		Policy: new(nftables.ChainPolicyDrop),
	}, r.buildOutputRules())
	addChain(&nftables.Chain{Name: "enter", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw}, buildPreroutingRules())
	if err := conn.Flush(); errors.Is(err, os.ErrPermission) {
		return errors.New("installing packet rules needs root with the NET_ADMIN capability")
	} else if err != nil {
		return fmt.Errorf("installing packet rules: %w", err)
	}
	return nil
}

// buildExemptRules accepts the traffic that is neither redirected nor rejected.
func (r Rules) buildExemptRules() []ruleExpressions {
	rules := []ruleExpressions{
		buildRule(matchMeta(expr.MetaKeySKUID, expr.CmpOpEq, encodeNativeUint32(r.UID)), acceptVerdict),
		buildRule(matchMeta(expr.MetaKeyOIF, expr.CmpOpEq, loopbackInterfaceIndex), acceptVerdict),
	}
	for _, d := range r.AllowedDestinations {
		rules = append(rules, buildRule(matchDestination(d.Network.Prefix), matchPort(unix.IPPROTO_TCP, d.Port), acceptVerdict))
	}
	return rules
}

func (r Rules) buildRedirectRules() []ruleExpressions {
	rules := r.buildExemptRules()
	for _, captured := range slices.Sorted(maps.Keys(redirect.ProtocolsByPort)) {
		rules = append(rules, buildRule(matchPort(unix.IPPROTO_TCP, captured), ruleExpressions{
			&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, redirect.Port)},
			&expr.Redir{RegisterProtoMin: 1},
		}))
	}
	return rules
}

func (r Rules) buildOutputRules() []ruleExpressions {
	matchMarker := func(m netip.AddrPort) ruleExpressions {
		return buildRule(matchPort(unix.IPPROTO_UDP, m.Port()), matchDestination(netip.PrefixFrom(m.Addr(), 32)))
	}
	rules := append([]ruleExpressions{
		// This covers replies to probes and to the agent's own clients, and the last
		// packets of a socket that Outseal has closed, which no longer has an owner.
		buildRule(establishedMatch, acceptVerdict),
		buildRule(matchMarker(installedMarker), dropVerdict),
		buildRule(matchMarker(exemptMarker), matchMeta(expr.MetaKeySKUID, expr.CmpOpEq, encodeNativeUint32(r.UID)), dropVerdict),
	}, r.buildExemptRules()...)
	// A redirected packet still has its original output interface.
	rules = append(rules, buildRule(matchDestination(loopbackIPv4), acceptVerdict), buildRule(matchDestination(loopbackIPv6), acceptVerdict))
	for _, resolver := range r.Resolvers {
		for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			rules = append(rules, buildRule(matchDestination(resolver.Prefix), matchPort(protocol, 53), acceptVerdict))
		}
	}
	return append(rules,
		// IPv6 neighbor discovery uses ICMP types 130 to 143, which only the kernel or a raw socket can send.
		buildRule(matchProtocol(unix.IPPROTO_ICMPV6), ruleExpressions{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Len: 1},
			&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: []byte{130}, ToData: []byte{143}},
		}, acceptVerdict),
		// Rejecting instead of dropping lets a client fall back immediately from QUIC to TCP.
		buildRule(matchProtocol(unix.IPPROTO_TCP), ruleExpressions{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}),
		ruleExpressions{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}},
	)
}

// buildPreroutingRules drops external packets to loopback. A pod inherits route_localnet from a node where kube-proxy set
// it, which would expose the listeners on 127.0.0.1.
func buildPreroutingRules() []ruleExpressions {
	return []ruleExpressions{buildRule(matchMeta(expr.MetaKeyIIF, expr.CmpOpNeq, loopbackInterfaceIndex), matchDestination(loopbackIPv4), dropVerdict)}
}

// ruleExpressions is an nftables rule or a part of one.
type ruleExpressions = []expr.Any

var (
	loopbackIPv4           = netip.MustParsePrefix("127.0.0.0/8")
	loopbackIPv6           = netip.MustParsePrefix("::1/128")
	loopbackInterfaceIndex = encodeNativeUint32(1)

	acceptVerdict    = ruleExpressions{&expr.Verdict{Kind: expr.VerdictAccept}}
	dropVerdict      = ruleExpressions{&expr.Verdict{Kind: expr.VerdictDrop}}
	establishedMatch = ruleExpressions{
		&expr.Ct{Register: 1, Key: expr.CtKeySTATE},
		buildMask(encodeNativeUint32(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)),
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: encodeNativeUint32(0)},
	}
)

func buildRule(parts ...ruleExpressions) ruleExpressions { return slices.Concat(parts...) }

func encodeNativeUint32(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func buildMask(bits []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(bits)), Mask: bits, Xor: make([]byte, len(bits))}
}

func matchMeta(key expr.MetaKey, op expr.CmpOp, value []byte) ruleExpressions {
	return ruleExpressions{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: op, Register: 1, Data: value}}
}

func matchProtocol(protocol byte) ruleExpressions {
	return matchMeta(expr.MetaKeyL4PROTO, expr.CmpOpEq, []byte{protocol})
}

func matchPort(protocol byte, number uint16) ruleExpressions {
	return buildRule(matchProtocol(protocol), ruleExpressions{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.BigEndian.AppendUint16(nil, number)},
	})
}

func matchDestination(network netip.Prefix) ruleExpressions {
	family, offset, addr := byte(unix.NFPROTO_IPV4), uint32(16), network.Addr()
	if addr.Is6() {
		family, offset = unix.NFPROTO_IPV6, 24
	}
	return buildRule(matchMeta(expr.MetaKeyNFPROTO, expr.CmpOpEq, []byte{family}), ruleExpressions{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: uint32(addr.BitLen() / 8)},
		buildMask(net.CIDRMask(network.Bits(), addr.BitLen())),
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: addr.AsSlice()},
	})
}
