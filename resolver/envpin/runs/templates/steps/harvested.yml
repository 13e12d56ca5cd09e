- uses: @DOWNLOAD@
  with:
    name: harvested
    path: ${{ env.MATRIX }}
