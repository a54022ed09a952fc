# Recorded on 2027-01-04 from cachewrap's fake provider. Its counters are simulated.
interactions:
- request:
    body: '{"inferenceConfig": {"maxTokens": 16}, "system": [{"text": "Northgate is
      a parcel depot, and you are its assistant. Answer in one sentence, by the rules
      below.\n\nWhen a parcel that is fragile arrives late, tell the sender and note
      it in the ledger. When a parcel that is chilled arrives late, tell the sender
      and note it in the ledger. When a parcel that is oversized arrives late, tell
      the sender and note it in the ledger.\n\nWhen a parcel that is insured arrives
      late, tell the sender and note it in the ledger. When a parcel that is perishable
      arrives late, tell the sender and note it in the ledger. When a parcel that
      is unlabelled arrives late, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile is refused at the door, tell the sender and note it
      in the ledger. When a parcel that is chilled is refused at the door, tell the
      sender and note it in the ledger. When a parcel that is oversized is refused
      at the door, tell the sender and note it in the ledger.\n\nWhen a parcel that
      is insured is refused at the door, tell the sender and note it in the ledger.
      When a parcel that is perishable is refused at the door, tell the sender and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is chilled misses its van, tell the sender and note it in the ledger. When a
      parcel that is oversized misses its van, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is insured misses its van, tell the sender and
      note it in the ledger. When a parcel that is perishable misses its van, tell
      the sender and note it in the ledger. When a parcel that is unlabelled misses
      its van, tell the sender and note it in the ledger.\n\nWhen a parcel that is
      fragile is found damaged, tell the sender and note it in the ledger. When a
      parcel that is chilled is found damaged, tell the sender and note it in the
      ledger. When a parcel that is oversized is found damaged, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is insured is found damaged, tell
      the sender and note it in the ledger. When a parcel that is perishable is found
      damaged, tell the sender and note it in the ledger. When a parcel that is unlabelled
      is found damaged, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is fragile is held at customs, tell the sender and note it in the ledger.
      When a parcel that is chilled is held at customs, tell the sender and note it
      in the ledger. When a parcel that is oversized is held at customs, tell the
      sender and note it in the ledger.\n\nWhen a parcel that is insured is held at
      customs, tell the sender and note it in the ledger. When a parcel that is perishable
      is held at customs, tell the sender and note it in the ledger. When a parcel
      that is unlabelled is held at customs, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile arrives late, refund the postage and note it in the
      ledger. When a parcel that is chilled arrives late, refund the postage and note
      it in the ledger. When a parcel that is oversized arrives late, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is insured arrives late, refund
      the postage and note it in the ledger. When a parcel that is perishable arrives
      late, refund the postage and note it in the ledger. When a parcel that is unlabelled
      arrives late, refund the postage and note it in the ledger.\n\nWhen a parcel
      that is fragile is refused at the door, refund the postage and note it in the
      ledger. When a parcel that is chilled is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is oversized is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      insured is refused at the door, refund the postage and note it in the ledger.
      When a parcel that is perishable is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is unlabelled is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      fragile misses its van, refund the postage and note it in the ledger. When a
      parcel that is chilled misses its van, refund the postage and note it in the
      ledger. When a parcel that is oversized misses its van, refund the postage and
      note it in the ledger.\n\nWhen a parcel that is insured misses its van, refund
      the postage and note it in the ledger. When a parcel that is perishable misses
      its van, refund the postage and note it in the ledger. When a parcel that is
      unlabelled misses its van, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is fragile is found damaged, refund the postage and note it in
      the ledger. When a parcel that is chilled is found damaged, refund the postage
      and note it in the ledger. When a parcel that is oversized is found damaged,
      refund the postage and note it in the ledger.\n\nWhen a parcel that is insured
      is found damaged, refund the postage and note it in the ledger. When a parcel
      that is perishable is found damaged, refund the postage and note it in the ledger.
      When a parcel that is unlabelled is found damaged, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is fragile is held at customs, refund
      the postage and note it in the ledger. When a parcel that is chilled is held
      at customs, refund the postage and note it in the ledger. When a parcel that
      is oversized is held at customs, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is insured is held at customs, refund the postage and note it
      in the ledger. When a parcel that is perishable is held at customs, refund the
      postage and note it in the ledger. When a parcel that is unlabelled is held
      at customs, refund the postage and note it in the ledger.\n\nWhen a parcel that
      is fragile arrives late, book the next van and note it in the ledger. When a
      parcel that is chilled arrives late, book the next van and note it in the ledger.
      When a parcel that is oversized arrives late, book the next van and note it
      in the ledger."}, {"cachePoint": {"type": "default"}}, {"text": "\n\nCurrent
      time: 2027-01-04 09:00:00"}, {"cachePoint": {"type": "default"}}], "messages":
      [{"role": "user", "content": [{"text": "Find out why the morning''s parcels
      were late."}, {"cachePoint": {"type": "default"}}]}]}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:40215/model/global.anthropic.claude-sonnet-4-6/converse-stream
  response:
    body:
      string: !!binary |
        AAAAdgAAAFKW1freCzpldmVudC10eXBlBwAMbWVzc2FnZVN0YXJ0DTpjb250ZW50LXR5cGUHABBh
        cHBsaWNhdGlvbi9qc29uDTptZXNzYWdlLXR5cGUHAAVldmVudHsicm9sZSI6ImFzc2lzdGFudCJ9
        b6jFmQAAAJQAAABXtKua7gs6ZXZlbnQtdHlwZQcAEWNvbnRlbnRCbG9ja0RlbHRhDTpjb250ZW50
        LXR5cGUHABBhcHBsaWNhdGlvbi9qc29uDTptZXNzYWdlLXR5cGUHAAVldmVudHsiY29udGVudEJs
        b2NrSW5kZXgiOjAsImRlbHRhIjp7InRleHQiOiJvayJ9fcZ8fcgAAAB9AAAAVuZoD9YLOmV2ZW50
        LXR5cGUHABBjb250ZW50QmxvY2tTdG9wDTpjb250ZW50LXR5cGUHABBhcHBsaWNhdGlvbi9qc29u
        DTptZXNzYWdlLXR5cGUHAAVldmVudHsiY29udGVudEJsb2NrSW5kZXgiOjB9sy5NNAAAAHoAAABR
        yixGZQs6ZXZlbnQtdHlwZQcAC21lc3NhZ2VTdG9wDTpjb250ZW50LXR5cGUHABBhcHBsaWNhdGlv
        bi9qc29uDTptZXNzYWdlLXR5cGUHAAVldmVudHsic3RvcFJlYXNvbiI6ImVuZF90dXJuIn1fvwn8
        AAABXAAAAE7C+UKRCzpldmVudC10eXBlBwAIbWV0YWRhdGENOmNvbnRlbnQtdHlwZQcAEGFwcGxp
        Y2F0aW9uL2pzb24NOm1lc3NhZ2UtdHlwZQcABWV2ZW50eyJ1c2FnZSI6eyJpbnB1dFRva2VucyI6
        MCwib3V0cHV0VG9rZW5zIjoxLCJ0b3RhbFRva2VucyI6MTUzMywiY2FjaGVSZWFkSW5wdXRUb2tl
        bnMiOjAsImNhY2hlV3JpdGVJbnB1dFRva2VucyI6MTUzMiwiY2FjaGVSZWFkSW5wdXRUb2tlbkNv
        dW50IjowLCJjYWNoZVdyaXRlSW5wdXRUb2tlbkNvdW50IjoxNTMyLCJjYWNoZURldGFpbHMiOlt7
        InR0bCI6IjVtIiwiaW5wdXRUb2tlbnMiOjE1MzJ9XX0sIm1ldHJpY3MiOnsibGF0ZW5jeU1zIjow
        fX31qSAv
    headers:
      content-type:
      - application/vnd.amazon.eventstream
    status:
      code: 200
      message: OK
- request:
    body: '{"inferenceConfig": {"maxTokens": 16}, "system": [{"text": "Northgate is
      a parcel depot, and you are its assistant. Answer in one sentence, by the rules
      below.\n\nWhen a parcel that is fragile arrives late, tell the sender and note
      it in the ledger. When a parcel that is chilled arrives late, tell the sender
      and note it in the ledger. When a parcel that is oversized arrives late, tell
      the sender and note it in the ledger.\n\nWhen a parcel that is insured arrives
      late, tell the sender and note it in the ledger. When a parcel that is perishable
      arrives late, tell the sender and note it in the ledger. When a parcel that
      is unlabelled arrives late, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile is refused at the door, tell the sender and note it
      in the ledger. When a parcel that is chilled is refused at the door, tell the
      sender and note it in the ledger. When a parcel that is oversized is refused
      at the door, tell the sender and note it in the ledger.\n\nWhen a parcel that
      is insured is refused at the door, tell the sender and note it in the ledger.
      When a parcel that is perishable is refused at the door, tell the sender and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is chilled misses its van, tell the sender and note it in the ledger. When a
      parcel that is oversized misses its van, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is insured misses its van, tell the sender and
      note it in the ledger. When a parcel that is perishable misses its van, tell
      the sender and note it in the ledger. When a parcel that is unlabelled misses
      its van, tell the sender and note it in the ledger.\n\nWhen a parcel that is
      fragile is found damaged, tell the sender and note it in the ledger. When a
      parcel that is chilled is found damaged, tell the sender and note it in the
      ledger. When a parcel that is oversized is found damaged, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is insured is found damaged, tell
      the sender and note it in the ledger. When a parcel that is perishable is found
      damaged, tell the sender and note it in the ledger. When a parcel that is unlabelled
      is found damaged, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is fragile is held at customs, tell the sender and note it in the ledger.
      When a parcel that is chilled is held at customs, tell the sender and note it
      in the ledger. When a parcel that is oversized is held at customs, tell the
      sender and note it in the ledger.\n\nWhen a parcel that is insured is held at
      customs, tell the sender and note it in the ledger. When a parcel that is perishable
      is held at customs, tell the sender and note it in the ledger. When a parcel
      that is unlabelled is held at customs, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile arrives late, refund the postage and note it in the
      ledger. When a parcel that is chilled arrives late, refund the postage and note
      it in the ledger. When a parcel that is oversized arrives late, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is insured arrives late, refund
      the postage and note it in the ledger. When a parcel that is perishable arrives
      late, refund the postage and note it in the ledger. When a parcel that is unlabelled
      arrives late, refund the postage and note it in the ledger.\n\nWhen a parcel
      that is fragile is refused at the door, refund the postage and note it in the
      ledger. When a parcel that is chilled is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is oversized is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      insured is refused at the door, refund the postage and note it in the ledger.
      When a parcel that is perishable is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is unlabelled is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      fragile misses its van, refund the postage and note it in the ledger. When a
      parcel that is chilled misses its van, refund the postage and note it in the
      ledger. When a parcel that is oversized misses its van, refund the postage and
      note it in the ledger.\n\nWhen a parcel that is insured misses its van, refund
      the postage and note it in the ledger. When a parcel that is perishable misses
      its van, refund the postage and note it in the ledger. When a parcel that is
      unlabelled misses its van, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is fragile is found damaged, refund the postage and note it in
      the ledger. When a parcel that is chilled is found damaged, refund the postage
      and note it in the ledger. When a parcel that is oversized is found damaged,
      refund the postage and note it in the ledger.\n\nWhen a parcel that is insured
      is found damaged, refund the postage and note it in the ledger. When a parcel
      that is perishable is found damaged, refund the postage and note it in the ledger.
      When a parcel that is unlabelled is found damaged, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is fragile is held at customs, refund
      the postage and note it in the ledger. When a parcel that is chilled is held
      at customs, refund the postage and note it in the ledger. When a parcel that
      is oversized is held at customs, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is insured is held at customs, refund the postage and note it
      in the ledger. When a parcel that is perishable is held at customs, refund the
      postage and note it in the ledger. When a parcel that is unlabelled is held
      at customs, refund the postage and note it in the ledger.\n\nWhen a parcel that
      is fragile arrives late, book the next van and note it in the ledger. When a
      parcel that is chilled arrives late, book the next van and note it in the ledger.
      When a parcel that is oversized arrives late, book the next van and note it
      in the ledger."}, {"cachePoint": {"type": "default"}}, {"text": "\n\nCurrent
      time: 2027-01-04 09:00:20"}, {"cachePoint": {"type": "default"}}], "messages":
      [{"role": "user", "content": [{"text": "Find out why the morning''s parcels
      were late."}, {"cachePoint": {"type": "default"}}]}, {"role": "assistant", "content":
      [{"text": "Show me the scans of van 1."}]}, {"role": "user", "content": [{"text":
      "Van 1, stop 1: delivered 1 minutes late.\nVan 1, stop 2: delivered 2 minutes
      late.\nVan 1, stop 3: delivered 3 minutes late.\nVan 1, stop 4: delivered 4
      minutes late.\nVan 1, stop 5: delivered 5 minutes late.\nVan 1, stop 6: delivered
      6 minutes late.\nVan 1, stop 7: delivered 7 minutes late.\nVan 1, stop 8: delivered
      8 minutes late.\nVan 1, stop 9: delivered 9 minutes late.\nVan 1, stop 10: delivered
      10 minutes late.\nVan 1, stop 11: delivered 11 minutes late.\nVan 1, stop 12:
      delivered 12 minutes late.\nVan 1, stop 13: delivered 13 minutes late.\nVan
      1, stop 14: delivered 14 minutes late.\nVan 1, stop 15: delivered 15 minutes
      late.\nVan 1, stop 16: delivered 16 minutes late.\nVan 1, stop 17: delivered
      0 minutes late.\nVan 1, stop 18: delivered 1 minutes late.\nVan 1, stop 19:
      delivered 2 minutes late.\nVan 1, stop 20: delivered 3 minutes late.\nVan 1,
      stop 21: delivered 4 minutes late.\nVan 1, stop 22: delivered 5 minutes late.\nVan
      1, stop 23: delivered 6 minutes late.\nVan 1, stop 24: delivered 7 minutes late.\nVan
      1, stop 25: delivered 8 minutes late.\nVan 1, stop 26: delivered 9 minutes late.\nVan
      1, stop 27: delivered 10 minutes late.\nVan 1, stop 28: delivered 11 minutes
      late.\nVan 1, stop 29: delivered 12 minutes late.\nVan 1, stop 30: delivered
      13 minutes late."}]}]}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:40215/model/global.anthropic.claude-sonnet-4-6/converse-stream
  response:
    body:
      string: !!binary |
        AAAAdgAAAFKW1freCzpldmVudC10eXBlBwAMbWVzc2FnZVN0YXJ0DTpjb250ZW50LXR5cGUHABBh
        cHBsaWNhdGlvbi9qc29uDTptZXNzYWdlLXR5cGUHAAVldmVudHsicm9sZSI6ImFzc2lzdGFudCJ9
        b6jFmQAAAJQAAABXtKua7gs6ZXZlbnQtdHlwZQcAEWNvbnRlbnRCbG9ja0RlbHRhDTpjb250ZW50
        LXR5cGUHABBhcHBsaWNhdGlvbi9qc29uDTptZXNzYWdlLXR5cGUHAAVldmVudHsiY29udGVudEJs
        b2NrSW5kZXgiOjAsImRlbHRhIjp7InRleHQiOiJvayJ9fcZ8fcgAAAB9AAAAVuZoD9YLOmV2ZW50
        LXR5cGUHABBjb250ZW50QmxvY2tTdG9wDTpjb250ZW50LXR5cGUHABBhcHBsaWNhdGlvbi9qc29u
        DTptZXNzYWdlLXR5cGUHAAVldmVudHsiY29udGVudEJsb2NrSW5kZXgiOjB9sy5NNAAAAHoAAABR
        yixGZQs6ZXZlbnQtdHlwZQcAC21lc3NhZ2VTdG9wDTpjb250ZW50LXR5cGUHABBhcHBsaWNhdGlv
        bi9qc29uDTptZXNzYWdlLXR5cGUHAAVldmVudHsic3RvcFJlYXNvbiI6ImVuZF90dXJuIn1fvwn8
        AAABXgAAAE64ORHxCzpldmVudC10eXBlBwAIbWV0YWRhdGENOmNvbnRlbnQtdHlwZQcAEGFwcGxp
        Y2F0aW9uL2pzb24NOm1lc3NhZ2UtdHlwZQcABWV2ZW50eyJ1c2FnZSI6eyJpbnB1dFRva2VucyI6
        MzIzLCJvdXRwdXRUb2tlbnMiOjEsInRvdGFsVG9rZW5zIjoxODU2LCJjYWNoZVJlYWRJbnB1dFRv
        a2VucyI6MTUxMSwiY2FjaGVXcml0ZUlucHV0VG9rZW5zIjoyMSwiY2FjaGVSZWFkSW5wdXRUb2tl
        bkNvdW50IjoxNTExLCJjYWNoZVdyaXRlSW5wdXRUb2tlbkNvdW50IjoyMSwiY2FjaGVEZXRhaWxz
        IjpbeyJ0dGwiOiI1bSIsImlucHV0VG9rZW5zIjoyMX1dfSwibWV0cmljcyI6eyJsYXRlbmN5TXMi
        OjB9fSSCMro=
    headers:
      content-type:
      - application/vnd.amazon.eventstream
    status:
      code: 200
      message: OK
version: 1
